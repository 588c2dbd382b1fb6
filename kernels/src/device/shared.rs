//! Shared memory: a block's own scratch pad, in 32 banks of 4-byte words.
//!
//! It is reached only through these instructions. A Rust pointer to it would compile to slower,
//! generic loads.

use core::arch::{asm, global_asm};
use core::marker::PhantomData;

use super::Element;

global_asm!(".extern .shared .align 1024 .b8 dynamic_shared[];");

/// An array in shared memory. Its contents start undefined, and its indices are not checked.
#[derive(Clone, Copy)]
pub struct Shared<T> {
    start: u32,
    element: PhantomData<T>,
}

impl<T: Element> Shared<T> {
    /// Declares an array of `N` elements. Do so at the top of a kernel, before any branch: code
    /// that the compiler copies would declare two.
    #[inline(always)]
    pub fn new<const N: u32>() -> Self {
        let start;
        // SAFETY: declares a variable and takes its address.
        unsafe {
            asm!(
                "{{ .shared .align 16 .b8 array[{bytes}]; mov.u32 {}, array; }}",
                out(reg32) start, bytes = const N as usize * size_of::<T>(), options(nostack),
            );
        }
        Self { start, element: PhantomData }
    }

    /// The array whose size the launch gives. Only this one can exceed 48 KiB.
    #[inline(always)]
    pub fn dynamic() -> Self {
        let start;
        // SAFETY: takes an address.
        unsafe { asm!("mov.u32 {}, dynamic_shared;", out(reg32) start, options(nostack)) };
        Self { start, element: PhantomData }
    }

    /// Element `i`.
    ///
    /// # Safety
    /// `i` is inside the array.
    pub unsafe fn get(self, i: u32) -> T {
        // SAFETY: the caller vouches for the index.
        unsafe { T::load_shared(self.address(i)) }
    }

    /// Sets element `i`.
    ///
    /// # Safety
    /// `i` is inside the array.
    pub unsafe fn set(self, i: u32, value: T) {
        // SAFETY: the caller vouches for the index.
        unsafe { value.store_shared(self.address(i)) }
    }

    /// The part from element `i` on.
    pub fn skip(self, i: u32) -> Self {
        Self { start: self.address(i), ..self }
    }

    /// The same bytes as elements of another type.
    pub fn cast<U>(self) -> Shared<U> {
        Shared { start: self.start, element: PhantomData }
    }

    pub(super) fn address(self, i: u32) -> u32 {
        self.start + i * size_of::<T>() as u32
    }
}

impl Shared<u32> {
    /// Adds to element `i` in one indivisible step.
    ///
    /// # Safety
    /// `i` is inside the array.
    pub unsafe fn atomic_add(self, i: u32, value: u32) {
        let at = self.address(i);
        // SAFETY: the caller vouches for the index.
        unsafe {
            asm!("red.shared.add.u32 [{}], {};", in(reg32) at, in(reg32) value, options(nostack))
        }
    }
}
