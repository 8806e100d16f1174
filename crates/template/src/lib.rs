//! From real vectors and a threshold to integers, with no overflow possible.
//!
//! Every metric becomes one comparison, `score >= threshold`, on quantised vectors `x` and `y`
//! (Funshade, table 1). For a similarity the score is `2<x, y>`. For a distance it is
//! `2<x, y> - |x|^2 - |y|^2`, the negated squared distance. Iris codes alone need more: see
//! [`IrisRule`].
//!
//! This crate is internal to `veilmatch`, and any release may change it.

mod amendment;
mod builder;
mod centring;
mod encoding;
mod iris;
mod metric;
mod norm_limits;
mod options;
mod quantize;
pub mod reference;
mod spec;
mod squares;
mod thresholds;

pub use amendment::{Amendment, Bound};
pub use builder::{MAX_DIM, MAX_MAHALANOBIS_DIM, Precision, Security, SpecBuilder};
pub use centring::Centred;
pub use encoding::{Encoding, Ring};
pub use iris::IrisRule;
pub use metric::Metric;
pub use options::{Centring, Step};
pub use quantize::{Entry, Fault, Quantizer, squared_norm};
pub use spec::Spec;
pub use squares::{SQUARES, squares};
