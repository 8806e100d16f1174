//! CondEval and the two-round cosine.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use veilmatch::mpc::conditional::{Connective, Inputs, Question};

use crate::convert::{CostTuple, cost_tuple, detached};

type Decided = (Vec<bool>, [CostTuple; 4]);

fn decide(question: Question, instances: i64, inputs: Inputs) -> veilmatch::Result<Decided> {
    let decided = question.malicious(narrow(instances))?.run(inputs)?;
    Ok((decided.answers, decided.costs.map(cost_tuple)))
}

/// What does not fit stays out of range, for the core to refuse in its own words.
fn narrow(value: i64) -> u32 {
    value.clamp(0, u32::MAX.into()) as u32
}

#[pyfunction]
pub fn cond_eval(
    py: Python,
    either: bool,
    conditions: PyReadonlyArray1<bool>,
    values: PyReadonlyArray1<i64>,
    bits: i64,
    instances: i64,
) -> PyResult<Decided> {
    let (conditions, values) = (conditions.as_slice()?, values.as_slice()?);
    let connective = if either { Connective::Or } else { Connective::And };
    detached(py, || {
        let question = Question::conditional(connective, values.len(), narrow(bits))?;
        decide(question, instances, Inputs::Conditional(conditions, values))
    })
}

#[pyfunction]
pub fn cosine(
    py: Python,
    x: PyReadonlyArray1<i64>,
    y: PyReadonlyArray1<i64>,
    bound: (i64, u64),
    instances: i64,
) -> PyResult<Decided> {
    let (x, y) = (x.as_slice()?, y.as_slice()?);
    detached(py, || {
        decide(Question::cosine(x.len(), bound.0, bound.1)?, instances, Inputs::Cosine(x, y))
    })
}

#[pyfunction]
pub fn max_squared_norm(dim: usize) -> u64 {
    Question::max_squared_norm(dim)
}
