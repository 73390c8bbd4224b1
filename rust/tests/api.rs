//! HUGESLAB_CONFIG=$PWD/tests/hugeslab.toml HUGESLAB_ARENA=heap cargo test

use std::io::ErrorKind;
use std::sync::Arc;
use std::{iter, thread};

use hugeslab::{AllocError, Arena, Checks, Hugeslab, Region};

#[global_allocator]
static ALLOCATOR: Hugeslab = Hugeslab;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line(u8);

#[derive(Clone, Copy, Default)]
#[repr(align(8192))]
struct TwoPages(u8);

fn is_aligned<T>(value: &T) -> bool {
    // Volatile, or the compiler would take the answer from the type.
    let address = unsafe { std::ptr::read_volatile(&(value as *const T as usize)) };
    address & (std::mem::align_of::<T>() - 1) == 0
}

#[test]
fn the_global_heap_is_the_arena_of_malloc() {
    let heap = Arena::of_malloc().unwrap();
    assert_eq!(Arena::open("heap").unwrap(), heap);
    assert!(heap.stats().serves_malloc() && !heap.stats().is_child());
    assert_eq!(Arena::of(&*Box::new(1)), Some(heap));
    assert_eq!(Arena::of(&heap), None);

    let mut pages = Vec::new();
    for index in 0..100 {
        pages.push(TwoPages(index));
        assert!(is_aligned(&pages[0]) && Arena::of(&pages[0]) == Some(heap));
    }
    assert!(pages.iter().map(|each| each.0).eq(0..100));
    assert_eq!(hugeslab::version(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn an_arena_that_does_not_open_says_why() {
    let error = Arena::open("absent").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains("absent"), "{error}");
    assert_eq!(Arena::open("heap\0s").unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_block_drops_its_value_and_frees_its_room_on_any_thread() {
    let arena = Arena::open("blocks").unwrap();
    let shared = Arc::new(());
    let blocks = (
        arena.alloc(shared.clone()).unwrap(),
        arena.alloc_slice_with(1000, |_| shared.clone()).unwrap(),
        arena.alloc_slice_with(0, |_| shared.clone()).unwrap(),
        arena.alloc(()).unwrap(),
        arena.alloc(TwoPages(7)).unwrap(),
    );
    assert!(is_aligned(&*blocks.4) && Arena::of(&*blocks.4) == Some(arena));
    assert_eq!(Arc::strong_count(&shared), 1002);
    assert!(arena.stats().live_bytes > 16_000);

    thread::spawn(move || drop(blocks)).join().unwrap();
    assert_eq!(Arc::strong_count(&shared), 1);
    assert_eq!(arena.stats().live_bytes, 0);
}

#[test]
fn the_objects_of_a_region_are_aligned_and_apart() {
    let arena = Arena::open("regions").unwrap();
    let mut region = Region::new(arena).unwrap();
    let objects: Vec<_> = (0..=255)
        .map(|index| {
            (
                region.alloc_slice_with(usize::from(index) * 97, |_| index).unwrap(),
                region.alloc(Line(index)).unwrap(),
                region.alloc(()).unwrap(),
                region.alloc_str(&index.to_string()).unwrap(),
                region.alloc(TwoPages(index)).unwrap(),
                region.alloc_slice_with(3, |_| region.alloc(index).unwrap()).unwrap(),
            )
        })
        .collect();
    for (index, (bytes, line, _, text, pages, nested)) in (0..=255).zip(objects) {
        assert!(is_aligned(line) && is_aligned(pages) && Arena::of(line) == Some(arena));
        assert!(bytes.iter().all(|&byte| byte == index));
        assert_eq!((line.0, pages.0, *nested[0], *nested[2]), (index, index, index, index));
        assert_eq!(text.parse(), Ok(index));
    }
    region.reset();
    assert_eq!(arena.stats().live_bytes, 0);

    thread::spawn(move || assert_eq!(region.alloc_slice(&[1, 2]).unwrap(), [1, 2])).join().unwrap();
    assert_eq!(arena.stats().live_bytes, 0);
}

#[test]
fn no_room_is_an_error() {
    let arena = Arena::open("full").unwrap();
    let region = Region::new(arena).unwrap();
    for length in [usize::MAX, usize::MAX / 8, usize::MAX / 16, 1 << 20] {
        assert_eq!(arena.alloc_slice_with(length, |_| 0u64).unwrap_err(), AllocError);
        assert_eq!(region.alloc_slice_with(length, |_| 0u64).unwrap_err(), AllocError);
    }
    let blocks: Vec<_> = iter::from_fn(|| arena.alloc([0u8; 4096]).ok()).collect();
    assert!(blocks.len() > 500 && region.alloc(1).is_err());
    assert!(arena.stats().failed_allocations > 0);
    drop(blocks);
    assert!(region.alloc(1).is_ok());
}

#[test]
fn figures_ranges_and_growth() {
    let arena = Arena::open("packets").unwrap();
    let block = arena.alloc([0u8; 2048]).unwrap();
    let stats = arena.stats();
    assert!(stats.name == "packets" && stats.backing == "thp" && !stats.serves_malloc());
    assert_eq!((stats.arena_bytes, stats.live_bytes), (32 << 20, 2048));
    assert_eq!(arena.nodes().unwrap().iter().map(|node| node.live_bytes).sum::<u64>(), 2048);
    assert!(arena.cores().unwrap().iter().any(|core| core.refills > 0));
    let classes = arena.classes().unwrap();
    assert!(classes.iter().any(|class| (class.size, class.live_bytes) == (2048, 2048)));

    let range = arena.ranges().unwrap()[arena.range_of(&*block).unwrap()];
    assert!(block.as_ptr() as usize - (range.start as usize) < range.length);
    assert_eq!(arena.range_of(&stats), None);
    assert_eq!(arena.root(), None);

    hugeslab::warm(usize::MAX).unwrap();
    hugeslab::verify(Checks::CONFIGURED | Checks::GROWN).unwrap();
    let _beyond = arena.alloc_slice_with(5000, |_| TwoPages(0)).unwrap();
    let error = hugeslab::verify(Checks::CONFIGURED | Checks::GROWN).unwrap_err();
    assert_eq!(error.failed, Checks::GROWN);
    assert!(error.to_string().contains("\"packets\" was full"), "{error}");
    hugeslab::verify((Checks::CHILD | Checks::GROWN) - Checks::GROWN).unwrap();
}
