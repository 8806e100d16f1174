//! Threads, clocks, large buffers and forks: what needs the operating system directly.

#![allow(unsafe_code)]

mod buffer;
mod fork;
mod threads;

pub use buffer::{Buffer, physical_memory};
pub use fork::Process;
pub use threads::{cpu_time, for_each};
