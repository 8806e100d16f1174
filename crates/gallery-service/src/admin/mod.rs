//! What operators do with files: set up parties and clients, register credentials, back up, move,
//! read the audit log.

mod audit;
mod backup;
mod clients;
mod moving;
mod parties;

pub use self::audit::audit;
pub use self::backup::{backup, restore};
pub use self::clients::{client_add, client_init, client_list, client_revoke};
pub use self::moving::{move_to_postgresql, move_to_sqlite};
pub use self::parties::{
    deploy, party_found, party_init, party_join, party_rekey, publish_norm_limits, trust,
};
