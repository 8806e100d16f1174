//! Errors, arrays and counts on their way between Python and Rust.

use std::cell::Cell;

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;
use veilmatch::{Cost, Usage};

// What a signal handler raised while this thread waited for a lock.
thread_local!(static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) });

/// Runs Python's signal handlers, and says whether one raised.
pub fn interrupted() -> bool {
    // A daemon thread can outlive the interpreter.
    let raised = Python::try_attach(|py| py.check_signals()).and_then(Result::err);
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

/// Runs `work` without the GIL, and raises its error as the matching `veilmatch.Error`.
pub fn detached<T: Send>(
    py: Python,
    work: impl FnOnce() -> veilmatch::Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(work);
    if let Some(raised) = RAISED.take() {
        return Err(raised);
    }
    outcome.or_else(|error| {
        let arguments = (error.kind().code(), error.to_string());
        Err(PyErr::from_value(
            py.import("veilmatch.errors")?.call_method1("_from_code", arguments)?,
        ))
    })
}

/// A negative count becomes 0, which the core refuses in its own words.
pub fn count(value: i64) -> usize {
    usize::try_from(value).unwrap_or(0)
}

type UsageTuple = (f64, u64, u64, u64);
/// One party's online and offline usage.
pub type CostTuple = (UsageTuple, UsageTuple);

pub fn cost_tuple(cost: Cost) -> CostTuple {
    let tuple =
        |usage: Usage| (usage.cpu_nanos as f64 / 1e9, usage.sent, usage.received, usage.rounds);
    (tuple(cost.online), tuple(cost.offline))
}

/// Vectors, one a row.
#[derive(FromPyObject)]
pub enum Rows<'py> {
    Single(PyReadonlyArray2<'py, f32>),
    Double(PyReadonlyArray2<'py, f64>),
}

/// The entries of an array, which must lie row by row and be `dim` wide.
pub fn entries<'a, T: numpy::Element>(
    array: &'a PyReadonlyArray2<T>,
    dim: usize,
) -> PyResult<&'a [T]> {
    use numpy::PyUntypedArrayMethods;
    if !array.is_c_contiguous() || array.shape()[1] != dim {
        let message = format!("expected a C-contiguous array with {dim} columns");
        return Err(pyo3::exceptions::PyValueError::new_err(message));
    }
    Ok(array.as_slice()?)
}

/// Evaluates `$body` with `$rows` rebound to its entries, whichever their type.
macro_rules! with_entries {
    ($rows:ident, $dim:expr, $body:expr) => {
        match &$rows {
            $crate::convert::Rows::Single(array) => {
                let $rows = $crate::convert::entries(array, $dim)?;
                $body
            }
            $crate::convert::Rows::Double(array) => {
                let $rows = $crate::convert::entries(array, $dim)?;
                $body
            }
        }
    };
}

/// The same for a `$body` that runs [`detached`].
macro_rules! on_rows {
    ($py:ident, $rows:ident, $dim:expr, $body:expr) => {
        $crate::convert::with_entries!($rows, $dim, $crate::convert::detached($py, || $body))
    };
}
pub(crate) use on_rows;
pub(crate) use with_entries;
