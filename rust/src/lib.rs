//! A `malloc` for latency-critical Linux servers, on pre-faulted, NUMA-local huge pages.
//!
//! ```
//! #[global_allocator]
//! static ALLOCATOR: hugeslab::Hugeslab = hugeslab::Hugeslab;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     hugeslab::verify(hugeslab::Checks::CONFIGURED)?;
//!
//!     let packets = hugeslab::Arena::open("packets")?;
//!     let mut frame = packets.alloc_slice_with(2048, |_| 0u8)?;
//!     frame[0] = 1;
//!
//!     let mut request = hugeslab::Region::new(packets)?;
//!     let name = request.alloc_str("orders")?;
//!     name.make_ascii_uppercase();
//!     request.reset();
//!
//!     println!("{} bytes live", packets.stats().live_bytes);
//!     Ok(())
//! }
//! ```
//!
//! The crate links an installed hugeslab, which it finds through pkg-config.

#![warn(missing_docs, unsafe_op_in_unsafe_fn)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod arena;
mod block;
mod region;
mod stats;
mod sys;
mod verify;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::io;

pub use arena::{Arena, Range};
pub use block::{AllocError, Block};
pub use region::Region;
pub use stats::{ClassStats, CoreStats, NodeStats, Stats, Text};
pub use verify::{verify, Checks, VerifyError};

/// The global allocator: Rust's heap is then the arena that serves `malloc`.
///
/// Linking hugeslab replaces `malloc`, so Rust and the C libraries of a program share one heap.
/// A library that another program loads gets that program's `malloc`; [`verify`] tells.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hugeslab;

// SAFETY: each call is passed on as it came. `System` inlines to malloc's family, which are the
// library's fastest entry points.
unsafe impl GlobalAlloc for Hugeslab {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Readies the calling thread for its first request: maps the process's code, faults in up to
/// `stack_bytes` of its stack, and stocks its CPU's front in each open arena. Pin the thread first.
///
/// It fails if another allocator serves `malloc`.
pub fn warm(stack_bytes: usize) -> io::Result<()> {
    // SAFETY: it takes any size, and writes only to the stack below its own frame.
    match unsafe { sys::hugeslab_warm(stack_bytes) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The version of the library that the process has loaded, such as `"0.2.0"`.
pub fn version() -> &'static str {
    // SAFETY: it returns a string literal, and the library is never unloaded.
    let version = unsafe { CStr::from_ptr(sys::hugeslab_version()) };
    version.to_str().expect("a version is ASCII")
}
