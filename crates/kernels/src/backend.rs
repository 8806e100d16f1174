//! The one place that chooses an instruction set.

use crate::simd::Job;
#[cfg(target_arch = "aarch64")]
use crate::simd::neon::Neon;
use crate::simd::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::simd::{aesni::AesNi, avx2::Avx2};

/// An instruction set that this processor has. The kernels are its methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend(Choice);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    Portable,
    #[cfg(target_arch = "x86_64")]
    AesNi(AesNi),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    Vaes(Avx2<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

impl Backend {
    /// Every backend that this processor can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let choices = [
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Choice::Vaes),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Choice::Avx2),
            #[cfg(target_arch = "x86_64")]
            AesNi::detect().map(Choice::AesNi),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Choice::Neon),
            Some(Choice::Portable),
        ];
        choices.into_iter().flatten().map(Self)
    }

    /// The fastest backend that this processor can run.
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Choice::Portable))
    }

    /// The name by which a setting forces this backend.
    pub fn name(self) -> &'static str {
        match self.0 {
            Choice::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Choice::AesNi(_) => "aesni",
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Choice::Vaes(_) => "vaes",
            #[cfg(target_arch = "aarch64")]
            Choice::Neon(_) => "neon",
        }
    }

    pub(crate) fn run(self, job: impl Job) {
        match self.0 {
            Choice::Portable => job.run(Portable),
            #[cfg(target_arch = "x86_64")]
            Choice::AesNi(simd) => simd.run(job),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(simd) => simd.run(job),
            #[cfg(target_arch = "x86_64")]
            Choice::Vaes(simd) => simd.run(job),
            #[cfg(target_arch = "aarch64")]
            Choice::Neon(simd) => simd.run(job),
        }
    }
}
