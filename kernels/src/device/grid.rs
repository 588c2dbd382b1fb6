//! How one launch follows another in its stream. This needs sm_90.

use core::arch::asm;

/// Waits until the launch before this one has finished, and its writes can be seen. A kernel that
/// may be started early calls this before it touches global memory.
#[inline(always)]
pub fn wait_for_previous() {
    // SAFETY: a wait touches no memory.
    unsafe { asm!("griddepcontrol.wait;", options(nostack)) }
}

/// Lets the next launch start, once every block has called this or ended.
#[inline(always)]
pub fn admit_next() {
    // SAFETY: a signal touches no memory.
    unsafe { asm!("griddepcontrol.launch_dependents;", options(nostack)) }
}
