//! `veilmatch._core`: thin bindings, typed in `_core.pyi`. The public API is written in Python.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

mod cluster;
mod conditional;
mod convert;
mod deployment;
mod gallery;
mod gate;
mod login;
mod mpc;
mod spec;

use pyo3::prelude::*;
use veilmatch::{Backend, Compute, IdFault, Metric};

use crate::convert::detached;

#[pyfunction]
fn id_faults(ids: Vec<pyo3::pybacked::PyBackedStr>) -> Vec<(usize, String)> {
    let fault = |(row, id): (_, &_)| Some((row, IdFault::of(id)?.to_string()));
    ids.iter().map(|id| &**id).enumerate().filter_map(fault).collect()
}

#[pyfunction]
fn kernel(py: Python) -> PyResult<&'static str> {
    Ok(detached(py, Compute::current)?.backend.name())
}

#[pyfunction]
fn kernels() -> Vec<&'static str> {
    Backend::available().map(Backend::name).collect()
}

#[pyfunction]
fn spin_multiplier(py: Python, steps: usize) -> PyResult<usize> {
    detached(py, || Ok(Compute::current()?.backend.spin_multiplier(steps)))
}

#[pyfunction]
fn threads(py: Python) -> PyResult<usize> {
    Ok(detached(py, Compute::current)?.threads)
}

#[pyfunction]
#[pyo3(signature = (kernel, threads))]
fn configure(py: Python, kernel: Option<&str>, threads: Option<i64>) -> PyResult<()> {
    detached(py, || Compute::configure(kernel, threads.map(convert::count)))
}

#[pymodule]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    veilmatch::set_interrupt_check(convert::interrupted);
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("METRICS", Metric::ALL.iter().map(|metric| metric.name()).collect::<Vec<_>>())?;
    module.add("MAX_DIM", veilmatch::MAX_DIM)?;
    module.add("MAX_MAHALANOBIS_DIM", veilmatch::MAX_MAHALANOBIS_DIM)?;
    module.add("MAX_ID_BYTES", veilmatch::MAX_ID_BYTES)?;
    conditional::register(module)?;
    deployment::register(module)?;
    gate::register(module)?;
    login::register(module)?;
    mpc::register(module)?;
    module.add_class::<cluster::Worker>()?;
    module.add_class::<spec::Spec>()?;
    module.add_class::<gallery::Gallery>()?;
    module.add_class::<gallery::Enrollment>()?;
    module.add_function(wrap_pyfunction!(id_faults, module)?)?;
    module.add_function(wrap_pyfunction!(kernel, module)?)?;
    module.add_function(wrap_pyfunction!(kernels, module)?)?;
    module.add_function(wrap_pyfunction!(spin_multiplier, module)?)?;
    module.add_function(wrap_pyfunction!(threads, module)?)?;
    module.add_function(wrap_pyfunction!(configure, module)?)
}
