use std::alloc::Layout;
use std::ffi::CString;
use std::io;
use std::mem::{size_of, MaybeUninit};
use std::ptr::NonNull;

use crate::block::{place, place_slice};
use crate::{sys, AllocError, Block, ClassStats, CoreStats, NodeStats, Stats};

/// A handle on an arena. It is cheap to copy, and an arena is never closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arena(pub(crate) NonNull<sys::Arena>);

// SAFETY: any threads may make any calls on an arena at once.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

/// A part of an arena to register with a device: at most 1 GiB, with no block across its ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Range {
    /// Its first byte.
    pub start: *mut u8,
    /// In bytes.
    pub length: usize,
    /// The NUMA node that it is on.
    pub node: u32,
}

impl Arena {
    /// Opens an arena of the process's TOML file. The error has the cause and the fix.
    ///
    /// It may wait for the daemon or fill pages, so call it at start-up.
    pub fn open(name: &str) -> io::Result<Self> {
        let name = CString::new(name)?;
        let mut why = sys::Why::new();
        let size = why.0.len();
        // SAFETY: the name ends in NUL, and the size is the buffer's.
        let arena = unsafe { sys::hugeslab_arena_open(name.as_ptr(), why.0.as_mut_ptr(), size) };
        NonNull::new(arena)
            .map(Self)
            .ok_or_else(|| io::Error::new(io::Error::last_os_error().kind(), why.text()))
    }

    /// The arena that serves `malloc` and the global allocator, unless another allocator does.
    pub fn of_malloc() -> Option<Self> {
        // SAFETY: it has no preconditions.
        NonNull::new(unsafe { sys::hugeslab_malloc_arena() }).map(Self)
    }

    /// The arena that a value is in, or has grown into.
    pub fn of<T: ?Sized>(value: &T) -> Option<Self> {
        // SAFETY: it takes any address, and does not read it.
        NonNull::new(unsafe { sys::hugeslab_arena_of((value as *const T).cast()) }).map(Self)
    }

    /// The 4 KiB of a shared arena where its holders find each other. They start as zeros, and
    /// other processes change them. `None` for an arena that is not shared.
    pub fn root(self) -> Option<NonNull<[u8; 4096]>> {
        // SAFETY: the arena is open.
        NonNull::new(unsafe { sys::hugeslab_arena_root(self.0.as_ptr()) }.cast())
    }

    /// Moves the value into the arena.
    #[inline]
    pub fn alloc<T>(self, value: T) -> Result<Block<T>, AllocError> {
        let room = self.allocate(Layout::new::<T>())?;
        // SAFETY: the room is a fresh block of that layout.
        Ok(unsafe { Block::own(place(room, value)) })
    }

    /// A slice whose items are `make(0)`, `make(1)` and so on. If that panics, the block leaks.
    #[inline]
    pub fn alloc_slice_with<T>(
        self,
        length: usize,
        make: impl FnMut(usize) -> T,
    ) -> Result<Block<[T]>, AllocError> {
        let room = self.allocate(Layout::array::<T>(length).or(Err(AllocError))?)?;
        // SAFETY: the room is a fresh block of that layout.
        Ok(unsafe { Block::own(place_slice(room, length, make)) })
    }

    /// The figures of `hugeslab status`. It allocates nothing, so it works in a full arena.
    pub fn stats(self) -> Stats {
        let mut stats = MaybeUninit::uninit();
        // SAFETY: the size is the struct's.
        let status = unsafe {
            sys::hugeslab_arena_stats(self.0.as_ptr(), stats.as_mut_ptr(), size_of::<Stats>())
        };
        assert_eq!(status, 0, "hugeslab_arena_stats refused an open arena");
        // SAFETY: a call that succeeds fills it all.
        unsafe { stats.assume_init() }
    }

    /// A row for each NUMA node. This and the next two survey the heap, and call `malloc`.
    pub fn nodes(self) -> io::Result<Vec<NodeStats>> {
        self.list(sys::hugeslab_arena_nodes)
    }

    /// A row for each possible CPU.
    pub fn cores(self) -> io::Result<Vec<CoreStats>> {
        self.list(sys::hugeslab_arena_cores)
    }

    /// A row for each size class.
    pub fn classes(self) -> io::Result<Vec<ClassStats>> {
        self.list(sys::hugeslab_arena_classes)
    }

    /// The ranges to register with io_uring or a device. They never change.
    pub fn ranges(self) -> io::Result<Vec<Range>> {
        self.list(sys::hugeslab_arena_ranges)
    }

    /// The index in [`ranges`](Self::ranges) of the one that a value is in.
    #[inline]
    pub fn range_of<T: ?Sized>(self, value: &T) -> Option<usize> {
        // SAFETY: it takes any address, and does not read it.
        let index = unsafe { sys::hugeslab_range_of(self.0.as_ptr(), (value as *const T).cast()) };
        index.try_into().ok()
    }

    #[inline]
    fn allocate(self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        let (align, size) = (layout.align(), layout.size());
        // SAFETY: the arena is open, and the call takes any size, zero included.
        let block = unsafe { sys::hugeslab_alloc_aligned(self.0.as_ptr(), align, size) };
        NonNull::new(block).ok_or(AllocError)
    }

    fn list<Row>(self, call: sys::List<Row>) -> io::Result<Vec<Row>> {
        let mut rows = Vec::<Row>::new();
        loop {
            let (first, capacity) = (rows.as_mut_ptr(), rows.capacity());
            // SAFETY: the vector has room for that many rows of that size.
            let count = unsafe { call(self.0.as_ptr(), first, size_of::<Row>(), capacity) };
            let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
            if count <= capacity {
                // SAFETY: the call has filled these rows.
                unsafe { rows.set_len(count) };
                return Ok(rows);
            }
            rows.try_reserve_exact(count).or(Err(AllocError))?;
        }
    }
}
