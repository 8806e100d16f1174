//! Sealed probes: a person's device seals one share to each server, and the application that relays
//! them learns the decision alone.
//!
//! A challenge is the hex of A's nonce, B's nonce and the id. An envelope is:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | the version, 1 |
//! | 16 + 16 | A's nonce, B's nonce |
//! | 32 + 32 | the encapsulated key for A, and for B |
//! | 32 | A's share, a 16-byte seed, sealed |
//! | the rest | B's share, sealed |
//!
//! Each share is the one message of an HPKE context (RFC 9180) in base mode, with
//! DHKEM(X25519, HKDF-SHA256), HKDF-SHA256 and ChaCha20-Poly1305. The `info` is
//! `veilmatch sealed probe 1`, the gallery's 16-byte name, 0 for A or 1 for B, and the limits on the
//! squared norm if they have changed. The associated data is the first 97 bytes of the envelope and
//! then the id, so neither half can be given another challenge, id or other half.
//!
//! `docs/reference/envelope.md` says how the shares are made.

use std::fmt;

use bytes::Bytes;
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as Dh;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use veilmatch_base::{Error, Nonce, Result, ensure, err, ids, random};
use veilmatch_template::{Amendment, Entry, Spec};
use zeroize::Zeroizing;

use crate::{Setup, Side, share_bytes, split_probe};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 1 + 2 * 16 + 2 * 32;
const TAG_BYTES: usize = 16;

fn invalid(why: &str) -> Error {
    err!(InvalidEnvelope, "{why}; get a new challenge and seal again")
}

/// What the application gives the device, as text.
pub struct Challenge {
    /// From each server.
    pub nonces: [Nonce; 2],
    /// Whom the probe is to be compared with.
    pub id: String,
}

impl Challenge {
    fn parse(text: &str) -> Option<Self> {
        let bytes = hex::decode(text.trim()).ok()?;
        let (&a, rest) = bytes.split_first_chunk()?;
        let (&b, id) = rest.split_first_chunk()?;
        Some(Self {
            nonces: [Nonce(a), Nonce(b)],
            id: str::from_utf8(id).ok().filter(|id| !id.is_empty())?.into(),
        })
    }
}

impl fmt::Display for Challenge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(
            [&self.nonces[0].0, &self.nonces[1].0, self.id.as_bytes()].concat(),
        ))
    }
}

/// The gallery that an envelope is for, under its current norm limits.
pub struct Destination {
    setup: Setup,
    /// The least and the most squared norm, if they are not the first. A share that was made for other
    /// limits must not open: a proof of it under these would tell server A about the probe's length.
    changed_norms: Vec<u8>,
}

impl Destination {
    /// The gallery of `setup`, with the limits that have replaced its own.
    pub fn new(setup: &Setup, norm_limits: Amendment) -> Result<Self> {
        let spec = setup.spec.amended(norm_limits)?;
        let norms = spec.encoding().squared_norms;
        let changed_norms = match norms == setup.spec.encoding().squared_norms {
            true => Vec::new(),
            false => [norms.0, norms.1].map(u64::to_le_bytes).concat(),
        };
        Ok(Self { setup: Setup { spec, ..*setup }, changed_norms })
    }

    /// The spec with those limits.
    pub fn spec(&self) -> &Spec {
        &self.setup.spec
    }

    fn info(&self, side: Side) -> Vec<u8> {
        let label = b"veilmatch sealed probe 1";
        [&label[..], &self.setup.gallery.0, &[side as u8], &self.changed_norms].concat()
    }
}

/// The envelope that answers `challenge` with `probe`, for the person who claims to be `claim`. A
/// challenge for anyone else is refused, or the relay could choose whom to compare with.
pub fn seal(
    (gallery, keys): (&Destination, &[PublicKey; 2]),
    claim: &str,
    challenge: &str,
    probe: &[impl Entry],
) -> Result<Vec<u8>> {
    let Challenge { nonces, id } =
        Challenge::parse(challenge).ok_or_else(|| invalid("this is no challenge"))?;
    let is_claimed = ids::normalize(&id) == ids::normalize(claim);
    ensure!(is_claimed, InvalidEnvelope, "this challenge is for {id:?}, not for {claim:?}");

    let bad_key = |_| err!(InvalidConfig, "a server's seal key cannot be used");

    let mut envelope = [&[VERSION][..], &nonces[0].0, &nonces[1].0].concat();
    let mut contexts = Vec::new();
    for (side, key) in Side::BOTH.into_iter().zip(keys) {
        let sender = hpke::setup_sender::<ChaCha20Poly1305, HkdfSha256, Dh>;
        let (encapsulated, context) =
            sender(&OpModeS::Base, &key.0, &gallery.info(side)).map_err(bad_key)?;
        envelope.extend(encapsulated.to_bytes());
        contexts.push(context);
    }
    let associated = associated(&envelope, &id);
    for (context, share) in
        contexts.iter_mut().zip(split_probe(&gallery.setup, probe, &associated)?)
    {
        envelope.extend(context.seal(&share, &associated).map_err(bad_key)?);
    }
    Ok(envelope)
}

/// A server's public key for sealed probes.
pub struct PublicKey(<Dh as Kem>::PublicKey);

impl PublicKey {
    /// Undoes [`SealKey::public`].
    pub fn parse(text: &str) -> Option<Self> {
        Deserializable::from_bytes(&hex::decode(text).ok()?).ok().map(Self)
    }
}

/// A server's private key for sealed probes.
pub struct SealKey(<Dh as Kem>::PrivateKey);

impl SealKey {
    /// The text of a new `seal.key`: input to HPKE's `DeriveKeyPair`, in hex.
    pub fn generate() -> Zeroizing<String> {
        Zeroizing::new(hex::encode(Zeroizing::new(random::<32>())))
    }

    /// Reads that text.
    pub fn parse(text: &str) -> Result<Self> {
        let seed = Zeroizing::new(hex::decode(text.trim()).unwrap_or_default());
        ensure!(seed.len() == 32, InvalidConfig, "a seal key has 64 hexadecimal digits");
        Ok(Self(Dh::derive_keypair(&seed).0))
    }

    /// The public key, in hex.
    pub fn public(&self) -> String {
        hex::encode(Dh::sk_to_pk(&self.0).to_bytes())
    }

    /// This server's nonce and share, if the envelope was sealed for `id` in this gallery.
    pub fn open(
        &self,
        gallery: &Destination,
        side: Side,
        id: &str,
        envelope: &[u8],
    ) -> Result<(Nonce, Bytes)> {
        let [first, second] = share_bytes(&gallery.setup);
        if envelope.first() != Some(&VERSION)
            || envelope.len() != HEADER_BYTES + first + second + 2 * TAG_BYTES
        {
            return Err(invalid(
                "the envelope has the wrong version or size for this gallery, as it has if the \
                 device's deployment.toml is out of date",
            ));
        }
        let (header, sealed) = envelope.split_at(HEADER_BYTES);
        let (nonces, keys) = header[1..].split_at(32);
        let sealed = <[_; 2]>::from(sealed.split_at(first + TAG_BYTES))[side as usize];
        let open = || {
            let key = Deserializable::from_bytes(&keys.as_chunks::<32>().0[side as usize])?;
            let receiver = hpke::setup_receiver::<ChaCha20Poly1305, HkdfSha256, Dh>;
            receiver(&OpModeR::Base, &self.0, &key, &gallery.info(side))?
                .open(sealed, &associated(header, id))
        };
        let share = open().map_err(|_| {
            invalid(
                "the envelope is damaged, or was sealed for another id or gallery, or with a \
                 deployment.toml that is out of date",
            )
        })?;
        Ok((Nonce(nonces.as_chunks().0[side as usize]), Bytes::from_owner(Zeroizing::new(share))))
    }
}

/// What the shares in an envelope are bound to. It has a whole header.
pub fn associated(envelope: &[u8], id: &str) -> Vec<u8> {
    [&envelope[..HEADER_BYTES], id.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use veilmatch_template::Metric;

    use super::*;

    #[test]
    fn the_test_vector_opens_to_its_shares_and_no_changed_envelope_opens() {
        let vector: Value =
            serde_json::from_str(include_str!("../tests/sealed-probe-v1.json")).unwrap();
        let text = |name: &str| vector[name].as_str().unwrap();
        let spec = Spec::builder(3, Metric::Cosine).min_similarity(0.9).build().unwrap();
        let gallery = Nonce(hex::decode(text("gallery")).unwrap().try_into().unwrap());
        let setup = Setup { gallery, ..Setup::fresh(spec).unwrap().0 };
        let setup = Destination::new(&setup, Amendment::default()).unwrap();
        let keys = ["seal_key_a", "seal_key_b"].map(|name| SealKey::parse(text(name)).unwrap());
        let open = |id, envelope: &[u8]| {
            Side::BOTH.map(|side| keys[side as usize].open(&setup, side, id, envelope))
        };

        let envelope = hex::decode(text("envelope")).unwrap();
        let [(nonce_a, a), (nonce_b, b)] = open(text("id"), &envelope).map(Result::unwrap);
        assert_eq!(
            Challenge { nonces: [nonce_a, nonce_b], id: text("id").into() }.to_string(),
            text("challenge")
        );
        assert_eq!([hex::encode(&a), hex::encode(&b)], [text("share_a"), text("share_b")]);
        assert_eq!(
            [keys[0].public(), keys[1].public()],
            [text("public_key_a"), text("public_key_b")]
        );

        assert!(open("mallory", &envelope).iter().all(Result::is_err));
        for at in 0..envelope.len() {
            let mut changed = envelope.clone();
            changed[at] ^= 1;
            assert!(open(text("id"), &changed).iter().any(Result::is_err), "byte {at}");
            assert!(open(text("id"), &envelope[..at]).iter().all(Result::is_err));
        }
    }
}
