//! One party's session.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use numpy::{PyArray1, PyArrayMethods};
use parking_lot::Mutex;
use pyo3::prelude::*;
use veilmatch::mpc::{self, Connection, Factors, Session, Shape, Word};
use veilmatch::{Cost, Result};

use super::network::Seat;
use super::values::{Share, Stock, Supply, Triple, array, matrix};
use super::{in_ring, usage, wait};
use crate::convert::{CostTuple, cost_tuple, detached};

/// Rows, inner indices and columns.
type Sizes = (usize, usize, usize);

fn shape((rows, inner, columns): Sizes) -> Shape {
    Shape { rows, inner, columns }
}

fn factors(private: bool) -> Factors {
    if private { Factors::Private } else { Factors::Shared }
}

/// In the order in which they must be dropped.
type Open = (Box<dyn Any + Send>, Option<Connection>);

#[pyclass(frozen, module = "veilmatch._core")]
pub struct Party {
    #[pyo3(get)]
    index: usize,
    #[pyo3(get)]
    parties: usize,
    #[pyo3(get)]
    bits: usize,
    open: Mutex<Option<Open>>,
    closed: AtomicBool,
    cost: Mutex<Cost>,
}

impl Party {
    /// Makes one call of the session. None waits for another, as their order is the protocol.
    fn call<W: Word, T>(&self, work: impl AsyncFnOnce(&mut Session<W>) -> Result<T>) -> Result<T> {
        let closed = || self.closed.load(Relaxed);
        let mut open =
            self.open.try_lock().ok_or_else(|| usage("another thread uses this party"))?;
        let (session, _) =
            open.as_mut().filter(|_| !closed()).ok_or_else(|| usage("this party is closed"))?;
        let session = session.downcast_mut().expect("the ring is the party's");
        let outcome = wait(work(session), closed);
        *self.cost.lock() = session.cost();
        if closed() {
            open.take();
        }
        outcome
    }
}

async fn supplied<W: Word>(
    session: &mut Session<W>,
    supply: Option<&Supply>,
    shape: Shape,
    factors: Factors,
) -> Result<mpc::Triple<W>> {
    match supply {
        Some(supply) => supply.take(shape, factors),
        None => session.triple(shape, factors).await,
    }
}

#[pymethods]
impl Party {
    #[new]
    fn new(py: Python, seat: &Seat, triples: &str, bits: usize) -> PyResult<Self> {
        detached(py, || {
            let (seat, connection) = seat.take()?;
            in_ring!(bits, {
                let session = wait(Session::<W>::start(seat, triples.parse()?), || false)?;
                Ok(Self {
                    index: session.index(),
                    parties: session.parties(),
                    bits: 8 * W::BYTES,
                    cost: Mutex::new(session.cost()),
                    open: Mutex::new(Some((Box::new(session), connection))),
                    closed: AtomicBool::new(false),
                })
            })
        })
    }

    #[getter]
    fn cost(&self) -> CostTuple {
        cost_tuple(*self.cost.lock())
    }

    /// A call that is under way on another thread gives up, and then closes.
    fn close(&self, py: Python) {
        self.closed.store(true, Relaxed);
        py.detach(|| drop(self.open.try_lock().and_then(|mut open| open.take())));
    }

    fn share(&self, py: Python, owner: usize, own: Option<&Bound<PyAny>>) -> PyResult<Share> {
        in_ring!(self.bits, {
            let own = own.map(matrix::<W>).transpose()?;
            detached(py, || self.call(async |session| session.share(owner, own.as_ref()).await))
                .map(Share::from)
        })
    }

    fn sum(&self, py: Python, own: &Bound<PyAny>) -> PyResult<Share> {
        in_ring!(self.bits, {
            let own = matrix::<W>(own)?;
            detached(py, || self.call(async |session| session.sum(own))).map(Share::from)
        })
    }

    fn triple(&self, py: Python, sizes: Sizes, private: bool) -> PyResult<Triple> {
        in_ring!(self.bits, {
            let make = async |session: &mut Session<W>| {
                session.triple(shape(sizes), factors(private)).await
            };
            detached(py, || self.call(make)).map(Triple::from)
        })
    }

    fn stock(&self, py: Python, sizes: Sizes, private: bool, products: usize) -> PyResult<Stock> {
        in_ring!(self.bits, {
            let make = async |session: &mut Session<W>| {
                session.stock(shape(sizes), factors(private), products).await
            };
            detached(py, || self.call(make)).map(Stock::from)
        })
    }

    fn multiply(
        &self,
        py: Python,
        left: &Share,
        right: &Share,
        supply: Option<Supply>,
    ) -> PyResult<Share> {
        in_ring!(self.bits, {
            let multiply = async |session: &mut Session<W>| {
                let (left, right) = (left.get()?, right.get()?);
                let shape = Shape::of_product(left.size(), right.size())?;
                let triple = supplied(session, supply.as_ref(), shape, Factors::Shared).await?;
                session.multiply(left, right, triple).await
            };
            detached(py, || self.call(multiply)).map(Share::from)
        })
    }

    fn multiply_private(
        &self,
        py: Python,
        sizes: Sizes,
        own: &Bound<PyAny>,
        supply: Option<Supply>,
    ) -> PyResult<Share> {
        in_ring!(self.bits, {
            let (shape, own) = (shape(sizes), matrix::<W>(own)?);
            let multiply = async |session: &mut Session<W>| {
                session.check_private_factor(shape, &own)?;
                let triple = supplied(session, supply.as_ref(), shape, Factors::Private).await?;
                session.multiply_private(shape, &own, triple).await
            };
            detached(py, || self.call(multiply)).map(Share::from)
        })
    }

    fn reveal(&self, py: Python, share: &Share, to: Option<usize>) -> PyResult<Option<Py<PyAny>>> {
        in_ring!(self.bits, {
            let reveal = async |session: &mut Session<W>| session.reveal(share.get()?, to).await;
            detached(py, || self.call(reveal))?.map(|matrix| array(py, &matrix)).transpose()
        })
    }

    fn reveal_non_negative(
        &self,
        py: Python,
        share: &Share,
        bits: u32,
        to: Option<usize>,
    ) -> PyResult<Option<Py<PyAny>>> {
        let signs = in_ring!(self.bits, {
            let reveal = async |session: &mut Session<W>| {
                session.reveal_non_negative(share.get()?, bits, to).await
            };
            detached(py, || self.call(reveal))?
        });
        let array =
            |signs| Ok(PyArray1::from_vec(py, signs).reshape(share.shape)?.into_any().unbind());
        signs.map(array).transpose()
    }
}
