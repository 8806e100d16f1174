//! The kernel and the threads with which this process computes.

use pyo3::prelude::*;
use veilmatch::{Backend, Compute};

use crate::convert::{count, detached};

#[pyfunction]
pub fn kernel(py: Python) -> PyResult<&'static str> {
    Ok(detached(py, Compute::current)?.backend.name())
}

#[pyfunction]
pub fn kernels() -> Vec<&'static str> {
    Backend::available().map(Backend::name).collect()
}

#[pyfunction]
pub fn spin_multiplier(py: Python, steps: usize) -> PyResult<usize> {
    detached(py, || Ok(Compute::current()?.backend.spin_multiplier(steps)))
}

#[pyfunction]
pub fn threads(py: Python) -> PyResult<usize> {
    Ok(detached(py, Compute::current)?.threads)
}

#[pyfunction]
pub fn configure(py: Python, kernel: Option<&str>, threads: Option<i64>) -> PyResult<()> {
    detached(py, || Compute::configure(kernel, threads.map(count)))
}
