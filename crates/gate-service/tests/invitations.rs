//! An invitation buys only so much of the provider's work.

use veilmatch_base::{ErrorKind, Nonce};
use veilmatch_gate::messages::write;
use veilmatch_gate::proof::Application;
use veilmatch_gate_service::messages::Apply;
use veilmatch_gate_service::net::Handler;
use veilmatch_gate_service::{Device, Provider, Settings};
use veilmatch_template::{Metric, Spec};

#[test]
fn an_invitation_has_five_tries() {
    let spec = Spec::builder(2, Metric::Cosine).min_similarity(0.9).build().unwrap();
    let mut settings = Settings::default();
    settings.key_bits = 2048;
    let provider = Provider::create(None, spec, settings).unwrap();
    let empty: Application = postcard::from_bytes(&[0; 37]).unwrap();
    let request = write(&Apply(empty), &[]);
    for (false_proofs, refusal) in [(5, Some(ErrorKind::Unauthenticated)), (4, None)] {
        let invitation = provider.invite("alice", 1.0, false, None).unwrap();
        let token = Nonce(*postcard::to_stdvec(&invitation).unwrap().last_chunk().unwrap());
        for _ in 0..false_proofs {
            let answer = provider.answer([0; 32], token, &request);
            assert_eq!(answer.unwrap_err().kind(), ErrorKind::Protocol);
        }
        let enrolled = Device::enroll(&invitation, &[1.0, 0.0], None);
        assert_eq!(enrolled.err().map(|error| error.kind()), refusal);
    }
}
