//! The seed of a client's masks, sealed to the dealer with HPKE (RFC 9180), so that it can pass
//! through servers that may cheat.

use hpke::aead::ChaCha20Poly1305 as Aead;
use hpke::kdf::HkdfSha256 as Kdf;
use hpke::kem::X25519HkdfSha256 as Dh;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, ErrorKind, Result, Seed, err};
use zeroize::Zeroizing;

const INFO: &[u8] = b"veilmatch note 1";

/// The dealer's public key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SealingKey(pub [u8; 32]);

/// Its private one.
pub struct OpeningKey(<Dh as Kem>::PrivateKey);

/// An encapsulated key, and the ciphertext.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SealedSeed(pub [[u8; 32]; 2]);

impl SealingKey {
    /// It opens only for the request with this `binding`, which no server can make again.
    pub fn seal(&self, seed: Seed, binding: &Digest) -> Result<SealedSeed> {
        let seal = || {
            let (key, seed) = (Deserializable::from_bytes(&self.0)?, seed.into_bytes());
            hpke::single_shot_seal::<Aead, Kdf, Dh>(&OpModeS::Base, &key, INFO, &seed, binding)
        };
        let (key, sealed) =
            seal().map_err(|_| err!(InvalidConfig, "the dealer's key cannot be used"))?;
        Ok(SealedSeed(bytemuck::pod_read_unaligned(&[&key.to_bytes()[..], &sealed].concat())))
    }
}

impl OpeningKey {
    pub fn derive(dealer_key: &[u8; 32]) -> Self {
        let material = Zeroizing::new(blake3::derive_key("veilmatch gallery notes", dealer_key));
        Self(Dh::derive_keypair(&*material).0)
    }

    pub fn public(&self) -> SealingKey {
        SealingKey(Dh::sk_to_pk(&self.0).to_bytes().into())
    }

    pub fn open(&self, SealedSeed([key, sealed]): &SealedSeed, binding: &Digest) -> Result<Seed> {
        let open = hpke::single_shot_open::<Aead, Kdf, Dh>;
        let refusal = "the seed sealed for the dealer is damaged, or belongs to another request";
        let seed = Deserializable::from_bytes(key)
            .and_then(|key| open(&OpModeR::Base, &self.0, &key, INFO, sealed, binding))
            .map_err(|_| Error::new(ErrorKind::InvalidTemplate, refusal))?;
        Seed::from_bytes(&Zeroizing::new(seed))
    }
}
