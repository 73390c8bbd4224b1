//! The declarations of `hugeslab.h`.

use std::os::raw::{c_char, c_int, c_uint, c_void};

use crate::{ClassStats, CoreStats, NodeStats, Range, Stats};

pub const REGION_PAGE: usize = 4096;

#[repr(C)]
pub struct Arena([u8; 0]);

/// The head of a larger struct.
#[repr(C)]
pub struct Region {
    pub next: *mut u8,
    pub end: *mut u8,
}

/// A call that stores up to so many rows of such a size, and returns how many there are.
pub type List<Row> = unsafe extern "C" fn(*const Arena, *mut Row, usize, usize) -> c_int;

/// Room for the cause and the fix.
pub struct Why(pub [u8; 1024]);

impl Why {
    pub fn new() -> Self {
        Self([0; 1024])
    }

    pub fn text(&self) -> String {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }
}

extern "C" {
    pub fn free(block: *mut c_void);
    pub fn hugeslab_version() -> *const c_char;
    pub fn hugeslab_warm(stack_bytes: usize) -> c_int;
    pub fn hugeslab_verify(checks: c_uint, why: *mut u8, why_size: usize) -> c_uint;

    pub fn hugeslab_arena_open(name: *const c_char, why: *mut u8, why_size: usize) -> *mut Arena;
    pub fn hugeslab_arena_root(arena: *mut Arena) -> *mut c_void;
    pub fn hugeslab_malloc_arena() -> *mut Arena;
    pub fn hugeslab_arena_of(address: *const c_void) -> *mut Arena;
    pub fn hugeslab_alloc_aligned(arena: *mut Arena, alignment: usize, size: usize) -> *mut u8;
    pub fn hugeslab_range_of(arena: *const Arena, address: *const c_void) -> c_int;

    pub fn hugeslab_region_create(arena: *mut Arena) -> *mut Region;
    pub fn hugeslab_region_alloc_extern(region: *mut Region, align: usize, size: usize) -> *mut u8;
    pub fn hugeslab_region_reset(region: *mut Region);
    pub fn hugeslab_region_destroy(region: *mut Region);

    pub fn hugeslab_arena_stats(arena: *const Arena, stats: *mut Stats, size: usize) -> c_int;
    pub fn hugeslab_arena_ranges(_: *const Arena, _: *mut Range, _: usize, _: usize) -> c_int;
    pub fn hugeslab_arena_nodes(_: *const Arena, _: *mut NodeStats, _: usize, _: usize) -> c_int;
    pub fn hugeslab_arena_cores(_: *const Arena, _: *mut CoreStats, _: usize, _: usize) -> c_int;
    pub fn hugeslab_arena_classes(_: *const Arena, _: *mut ClassStats, _: usize, _: usize)
        -> c_int;
}
