//! The parties that an operator can run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Party, Result, err};
use veilmatch_sharing::Side;
use veilmatch_template::Spec;

/// One of the three parties that an operator can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The server that leads.
    ServerA,
    /// The other server.
    ServerB,
    /// The dealer.
    Dealer,
}

impl Role {
    /// All three, in order.
    pub const ALL: [Self; 3] = [Self::ServerA, Self::ServerB, Self::Dealer];

    /// The parties of a gallery with this spec, in order.
    pub(crate) fn of(spec: &Spec) -> &'static [Self] {
        if spec.has_dealer() { &Self::ALL } else { &[Self::ServerA, Self::ServerB] }
    }

    /// The name of the role, and of its folder.
    pub fn name(self) -> &'static str {
        ["server-a", "server-b", "dealer"][self as usize]
    }

    pub(crate) fn side(self) -> Option<Side> {
        Side::BOTH.get(self as usize).copied()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.side().map_or(Party::Dealer, Side::party).fmt(f)
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name).ok_or_else(|| {
            err!(InvalidConfig, "a party is server-a, server-b or dealer, not {name:?}")
        })
    }
}
