//! What a gallery's server knows of a client, and the roles that it may give one.

use std::str::FromStr;

use veilmatch_base::{Error, Result, err, named};
use veilmatch_gallery::Reveal;

/// A role that a credential can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// To identify, verify and prepare.
    Query,
    /// To enroll a limited number at a time, and to remove.
    Enrol,
    /// To enroll any number, with or without the checks, and to remove.
    Import,
    /// To check, refresh, unlock and change the bound.
    Admin,
    /// To verify, but not to search, which the limit on failures cannot see.
    Verify,
}

named!(Permission {
    Query = "query",
    Enrol = "enrol",
    Import = "import",
    Admin = "admin",
    Verify = "verify",
});

impl FromStr for Permission {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let typed = name.replace("enroll", "enrol");
        let found = Self::ALL.iter().copied().find(|role| role.name() == typed);
        found.ok_or_else(|| {
            err!(InvalidConfig, "a role is query, verify, enrol, import or admin, not {name:?}")
        })
    }
}

/// A client as one server knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Credential {
    /// The BLAKE3 hash of its certificate, in hex.
    pub fingerprint: String,
    /// What the operator calls it.
    pub name: String,
    /// Its roles.
    pub permissions: Vec<Permission>,
    /// The answers that its searches may ask for.
    pub reveals: Vec<Reveal>,
    /// Its own budget, if it has one.
    pub budget: Option<u64>,
    /// Whether it is refused.
    pub revoked: bool,
    /// Probes that it was charged for in its latest window.
    pub used: u64,
    /// How many of those were verifications.
    pub verified: u64,
}

impl Credential {
    /// What an operator types to give it another budget, and leave the rest as it is.
    pub(crate) fn budget_command(&self) -> String {
        let name = match self.name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            true => self.name.clone(),
            false => format!("'{}'", self.name.replace('\'', r"'\''")),
        };
        let grants = grant_flags(&self.permissions, &self.reveals);
        let separator = if self.name.starts_with('-') { " --" } else { "" };
        format!("veilmatch client add --budget N {grants}{separator} CONFIG client.crt {name}")
    }
}

/// The flags of `client add` that give these roles and answers.
pub fn grant_flags(roles: &[Permission], reveals: &[Reveal]) -> String {
    let named = if Reveal::ALL.iter().all(|all| reveals.contains(all)) { &[] } else { reveals };
    let roles = roles.iter().map(|role| format!("--role {}", role.name()));
    let reveals = named.iter().map(|reveal| format!("--reveal {}", reveal.name()));
    roles.chain(reveals).collect::<Vec<_>>().join(" ")
}
