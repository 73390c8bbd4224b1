//! The figures of `hugeslab status`, laid out as in `hugeslab.h`. Blocks count with their usable
//! size. While other threads allocate, a figure can be off by a few batches.

#![allow(missing_docs)] // a field whose name says it all

use std::borrow::Cow;
use std::ffi::CStr;
use std::fmt;
use std::os::raw::c_char;

/// A string of the library's. Print it, compare it with a `&str`, or copy it with `to_string`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

// SAFETY: it is only ever read.
unsafe impl Send for Text {}
// SAFETY: as above.
unsafe impl Sync for Text {}

impl Text {
    // Private: the child of a fork rewrites some of these in place, so no borrow may last.
    fn read(&self) -> Cow<'_, str> {
        // SAFETY: only the library makes one, and its strings last for good.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.read(), out)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.read(), out)
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self.read() == *other
    }
}

/// Of an arena. In it and in each node, arena + grown = metadata + live + cached + free.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    pub name: Text,
    /// `reserved`, `hugetlb`, `thp` or `copy`.
    pub backing: Text,
    /// What the file says.
    pub chosen_backing: Text,
    /// Why the arena is not as chosen, or empty.
    pub fallback: Text,
    /// `rseq` or `portable`.
    pub front: Text,
    /// `grow` or `fail`.
    pub when_full: Text,
    serves_malloc: u64,
    is_child: u64,
    pub page_size: u64,
    pub arena_bytes: u64,
    pub grown_bytes: u64,
    pub metadata_bytes: u64,
    pub live_bytes: u64,
    /// In fronts and pools.
    pub cached_bytes: u64,
    pub free_bytes: u64,
    /// The most room that it has needed, metadata included.
    pub peak_bytes: u64,
    /// Among the live ones.
    pub large_bytes: u64,
    pub large_blocks: u64,
    pub failed_allocations: u64,
    /// Blocks that went to threads of other nodes.
    pub remote_spills: u64,
    pub drains: u64,
    pub refills: u64,
    pub flushes: u64,
    pub fork_copies: u64,
    pub refused_forks: u64,
    /// The wholly free slabs, which can serve any size.
    pub room_bytes: u64,
    /// Also those that were given back since.
    pub growths: u64,
    /// In seconds since 1970, or 0. So are the next three.
    pub first_growth_time: i64,
    pub last_growth_time: i64,
    pub first_failure_time: i64,
    pub last_failure_time: i64,
}

impl Stats {
    pub fn serves_malloc(&self) -> bool {
        self.serves_malloc != 0
    }

    /// Whether the process is a child, without an instance of its own.
    pub fn is_child(&self) -> bool {
        self.is_child != 0
    }
}

/// Of an arena's part on one NUMA node.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NodeStats {
    pub node: u64,
    pub arena_bytes: u64,
    pub grown_bytes: u64,
    pub metadata_bytes: u64,
    pub live_bytes: u64,
    pub cached_bytes: u64,
    pub free_bytes: u64,
    pub peak_bytes: u64,
    pub largest_free_run_bytes: u64,
    pub remote_spills: u64,
    pub room_bytes: u64,
}

/// Of one CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CoreStats {
    pub core: u64,
    /// The node that serves it.
    pub node: u64,
    pub cached_bytes: u64,
    /// The SuperSlabs that it was the last to open a run in.
    pub home_bytes: u64,
    pub home_free_bytes: u64,
    pub refills: u64,
    pub flushes: u64,
}

/// Of one size class.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ClassStats {
    pub size: u64,
    pub live_bytes: u64,
    pub cached_bytes: u64,
    /// Within the class's slabs.
    pub free_bytes: u64,
    /// Of live + cached.
    pub peak_bytes: u64,
}
