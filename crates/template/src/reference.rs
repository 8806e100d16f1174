//! The plaintext oracle: what every private protocol must answer.

use veilmatch_base::{Error, ErrorKind, Result};

use crate::{Entry, Spec};

/// Whether `probe` matches each of the `templates`, which lie end to end.
pub fn decide(spec: &Spec, probe: &[impl Entry], templates: &[impl Entry]) -> Result<Vec<bool>> {
    let threshold = spec.threshold()?.into();
    spec.expect_one_row(probe)?;
    spec.count_rows(templates)?;
    let (mut probes, mut rows) = (spec.quantizer(), spec.quantizer());
    let probe = probes
        .quantize(probe)
        .map_err(|fault| Error::new(ErrorKind::InvalidTemplate, format!("the probe: {fault}")))?;
    (0..)
        .zip(templates.chunks(spec.dim()))
        .map(|(index, row)| {
            let template = rows.quantize(row).map_err(|fault| fault.at_row(index))?;
            Ok(score(spec, probe, template) >= threshold)
        })
        .collect()
}

/// The score of two quantised vectors, over the integers.
pub fn score(spec: &Spec, x: &[i32], y: &[i32]) -> i128 {
    let pairs = x.iter().zip(y).map(|(&x, &y)| (i128::from(x), i128::from(y)));
    if spec.encoding().subtracts_norms {
        -pairs.map(|(x, y)| (x - y) * (x - y)).sum::<i128>()
    } else {
        2 * pairs.map(|(x, y)| x * y).sum::<i128>()
    }
}
