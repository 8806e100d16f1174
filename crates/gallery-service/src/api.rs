//! The JSON bodies of the HTTP interface.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The largest request.
pub const MAX_BODY_BYTES: usize = 32 << 20;

/// Names one enrolled person.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub id: String,
}

/// One server's half of a challenge.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Issued {
    /// 16 bytes, in hex.
    pub nonce: String,
    /// Seconds for which it can be answered.
    pub expires_in: u64,
}

/// A sealed probe, and who it claims to be.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sealed {
    pub id: String,
    /// In base64.
    pub envelope: String,
}

/// A verification's result. Accept it only if both servers give it.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub r#match: bool,
}
