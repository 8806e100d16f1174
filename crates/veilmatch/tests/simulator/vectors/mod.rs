//! Test vectors: recorded conversations of this wire version, replayed against the parties.
//!
//! Where a party draws no randomness of its own, it must send the recorded bytes. Elsewhere it must
//! accept them, and send messages of the same kinds and sizes. A change that fails here would break
//! parties of different releases that share a version number, and so needs a new one.
//!
//! With `VEILMATCH_RECORD` set, a missing recording is made. Delete them all for a new version.

mod arithmetic;
mod gallery;
mod gate;
mod login;

use std::path::Path;
use std::{env, fs};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch::parties::{Channel, Frame};
use veilmatch_base::format::Format;

/// A line is a frame's head and its body in hex. A body of noise stands as `#` and its length.
fn recording(name: &str, make: impl FnOnce() -> Vec<Frame>) -> Vec<Frame> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simulator/vectors/recorded");
    let path = folder.join(format!("{name}.txt"));
    if !path.exists() && env::var_os("VEILMATCH_RECORD").is_some() {
        let line = |Frame { head, body }: Frame| match body.iter().any(|&byte| byte != 0) {
            true => format!("{} {}\n", hex::encode(head), hex::encode(body)),
            false => format!("{} #{}\n", hex::encode(head), body.len()),
        };
        fs::create_dir_all(folder).unwrap();
        fs::write(&path, make().into_iter().map(line).collect::<String>()).unwrap();
    }
    let frame = |line: &str| {
        let (head, body) = line.split_once(' ').unwrap();
        let body = match body.strip_prefix('#') {
            Some(len) => vec![0; len.parse().unwrap()],
            None => hex::decode(body).unwrap(),
        };
        Frame { head: hex::decode(head).unwrap().into(), body: body.into() }
    };
    fs::read_to_string(path).unwrap().lines().map(frame).collect()
}

/// Leaves out a body that no replay can use.
fn blank(frame: Frame) -> Frame {
    Frame { body: vec![0; frame.body.len()].into(), ..frame }
}

/// The first line of a recording holds what its parties had on disk.
fn stored(value: &impl Serialize) -> Frame {
    Frame { head: Format::up_to(1).pack(1, value).to_vec().into(), body: Default::default() }
}

fn restored<T: DeserializeOwned>(frame: &Frame) -> T {
    Format::up_to(1).unpack(&frame.head, "the recording").unwrap()
}

/// A message of gate or login mode, which is not in two parts.
fn whole(message: &[u8]) -> Frame {
    let (head, body) = message.split_at(message.len().min(2));
    Frame { head: head.to_vec().into(), body: body.to_vec().into() }
}

fn bytes(frame: &Frame) -> Vec<u8> {
    [&frame.head[..], &frame.body].concat()
}

/// Two ends of a link, and the future that carries its frames and logs them.
fn logged(log: &Mutex<Vec<Frame>>) -> (Channel, Channel, impl Future) {
    let ((left, a), (b, right)) = (Channel::pair(), Channel::pair());
    let carry = async move {
        let one_way = async |from: &Channel, to: &Channel| {
            while let Ok(frame) = from.incoming.recv().await {
                log.lock().push(frame.clone());
                to.outgoing.send(frame).await.ok();
            }
            to.outgoing.close();
        };
        futures_lite::future::zip(one_way(&a, &b), one_way(&b, &a)).await
    };
    (left, right, carry)
}

/// Names the first difference, where `assert_eq!` would print every frame.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(name: &str, now: &[T], then: &[T]) {
    for (at, (now, then)) in now.iter().zip(then).enumerate() {
        assert_eq!(now, then, "{name}, message {at}");
    }
    assert_eq!(now.len(), then.len(), "{name}");
}
