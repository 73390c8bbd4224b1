use std::ops::{BitOr, Sub};
use std::{error, fmt};

use crate::sys;

/// The ways in which a process may not be on the memory that it asked for. Combine them with `|`,
/// and leave some out with `-`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks(u32);

impl Checks {
    /// Another allocator serves `malloc`. This one is always applied.
    pub const MALLOC: Self = Self(0x01);
    /// No arena was chosen, so `malloc` is on the embedded default.
    pub const CONFIGURED: Self = Self(0x02);
    /// An arena fell back on other memory.
    pub const FALLBACK: Self = Self(0x04);
    /// The process is a child, without an instance of its own.
    pub const CHILD: Self = Self(0x08);
    /// An arena has grown past its size.
    pub const GROWN: Self = Self(0x10);
    /// A thread was given memory of another node.
    pub const SPILLED: Self = Self(0x20);
    /// Part of an arena is on small pages. Only this check enters the kernel.
    pub const PAGES: Self = Self(0x40);
    /// Short of growing, an arena was so full that it had to stop other cores.
    pub const DRAINED: Self = Self(0x80);
    /// An allocation has failed.
    pub const FAILED: Self = Self(0x100);
    /// Every check, those of later versions too.
    pub const ALL: Self = Self(0xffffffff);

    /// Whether all of the others are among these.
    pub fn contains(self, others: Self) -> bool {
        self.0 & others.0 == others.0
    }
}

impl BitOr for Checks {
    type Output = Self;

    fn bitor(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }
}

impl Sub for Checks {
    type Output = Self;

    fn sub(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

/// The process is not on the memory that it asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VerifyError {
    /// The checks that failed.
    pub failed: Checks,
    /// The cause and the fix of the first.
    pub why: String,
}

impl fmt::Display for VerifyError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.why)
    }
}

impl error::Error for VerifyError {}

/// Applies the checks to every open arena.
pub fn verify(checks: Checks) -> Result<(), VerifyError> {
    let mut why = sys::Why::new();
    // SAFETY: the size is the buffer's.
    match unsafe { sys::hugeslab_verify(checks.0, why.0.as_mut_ptr(), why.0.len()) } {
        0 => Ok(()),
        failed => Err(VerifyError { failed: Checks(failed), why: why.text() }),
    }
}
