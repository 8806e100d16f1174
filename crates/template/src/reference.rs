//! The plaintext oracle: what every private protocol must answer.

use veilmatch_base::{Error, ErrorKind, Result};

use crate::{Centred, Entry, IrisRule, Spec};

/// Whether `probe` matches each of the `templates`, which lie end to end, in a search of them.
pub fn decide(spec: &Spec, probe: &[impl Entry], templates: &[impl Entry]) -> Result<Vec<bool>> {
    let spec = &*spec.for_search(spec.count_rows(templates)? as u64)?;
    let threshold = threshold(spec)?;
    for_each_pair(spec, probe, templates, |x, y| match (spec.iris(), spec.max_distance()) {
        (Some(rule), Some(threshold)) => {
            iris_distance(rule, x, y).is_some_and(|least| least <= threshold)
        }
        _ => score(spec, x, y) >= threshold,
    })
}

/// Which of the `templates` is closest to `probe`, if it matches; of equals, the first.
pub fn best(spec: &Spec, probe: &[impl Entry], templates: &[impl Entry]) -> Result<Option<usize>> {
    spec.expect_ranking()?;
    let spec = &*spec.for_search(spec.count_rows(templates)? as u64)?;
    let threshold = threshold(spec)?;
    let scores = for_each_pair(spec, probe, templates, |x, y| score(spec, x, y))?;
    let highest = scores.iter().max().filter(|&&score| score >= threshold);
    Ok(scores.iter().position(|score| Some(score) == highest))
}

fn threshold(spec: &Spec) -> Result<i128> {
    Ok(spec.centred().map_or(spec.threshold()?, |centred| centred.threshold).into())
}

fn for_each_pair<T>(
    spec: &Spec,
    probe: &[impl Entry],
    templates: &[impl Entry],
    compare: impl Fn(&[i32], &[i32]) -> T,
) -> Result<Vec<T>> {
    spec.expect_one_row(probe)?;
    let (mut probes, mut rows) = (spec.quantizer(), spec.quantizer());
    let probe = probes
        .quantize(probe)
        .map_err(|fault| Error::new(ErrorKind::InvalidTemplate, format!("the probe: {fault}")))?;
    (0..)
        .zip(templates.chunks(spec.dim()))
        .map(|(index, row)| {
            Ok(compare(probe, rows.quantize(row).map_err(|fault| fault.at_row(index))?))
        })
        .collect()
}

/// The least share of differing bits, over the shifts at which the codes overlap enough.
fn iris_distance(rule: &IrisRule, x: &[i32], y: &[i32]) -> Option<f64> {
    let row_bits = 4 * rule.columns;
    let at_shift = |shift: usize| {
        let skipped = (row_bits + 4 * shift - 4 * rule.max_shift) % row_bits;
        let (mut overlap, mut differing) = (0, 0);
        for (x, y) in x.chunks(row_bits).zip(y.chunks(row_bits)) {
            for (x, y) in x[skipped..].iter().chain(&x[..skipped]).zip(y) {
                overlap += usize::from(x * y != 0);
                differing += usize::from(x * y < 0);
            }
        }
        (overlap >= rule.min_overlap).then(|| differing as f64 / overlap as f64)
    };
    (0..=2 * rule.max_shift).filter_map(at_shift).min_by(f64::total_cmp)
}

/// The score of two quantised vectors, over the integers.
pub fn score(spec: &Spec, x: &[i32], y: &[i32]) -> i128 {
    let pairs = x.iter().zip(y).map(|(&x, &y)| (i128::from(x), i128::from(y)));
    if let Some(Centred { centre, .. }) = spec.centred() {
        let centre = centre.iter().map(|&entry| i128::from(entry));
        2 * pairs.zip(centre).map(|((x, y), centre)| (x - centre) * (y - centre)).sum::<i128>()
    } else if spec.encoding().subtracts_norms {
        -pairs.map(|(x, y)| (x - y) * (x - y)).sum::<i128>()
    } else {
        2 * pairs.map(|(x, y)| x * y).sum::<i128>()
    }
}
