//! The types that one instruction can load or store.

use core::arch::asm;

/// A value that moves between memory and registers in one instruction.
pub trait Element: Copy {
    /// Loads from global memory that nothing writes while the kernel runs.
    ///
    /// # Safety
    /// `at` is such memory, and aligned.
    unsafe fn load_constant(at: u64) -> Self;

    /// Stores to global memory.
    ///
    /// # Safety
    /// `at` is aligned global memory that this kernel may write.
    unsafe fn store_global(self, at: u64);

    /// Loads from shared memory.
    ///
    /// # Safety
    /// `at` is aligned, and inside the block's shared memory.
    unsafe fn load_shared(at: u32) -> Self;

    /// Stores to shared memory.
    ///
    /// # Safety
    /// As for [`Self::load_shared`].
    unsafe fn store_shared(self, at: u32);
}

/// Each row gives a type, its name in PTX, its operand, and how it splits into registers.
macro_rules! elements {
    ($($type:ty: $ptx:tt $operand:tt, $whole:tt in $class:ident($($part:ident)*);)*) => {$(
        impl Element for $type {
            #[inline(always)]
            unsafe fn load_constant(at: u64) -> Self {
                $(let $part;)*
                // SAFETY: the caller vouches for the address.
                unsafe {
                    asm!(
                        concat!("ld.global.nc.", $ptx, " ", $operand, ", [{}];"),
                        $(out($class) $part,)* in(reg64) at, options(nostack, pure, readonly),
                    );
                }
                $whole
            }

            #[inline(always)]
            unsafe fn store_global(self, at: u64) {
                let $whole = self;
                // SAFETY: the caller vouches for the address.
                unsafe {
                    asm!(
                        concat!("st.global.", $ptx, " [{}], ", $operand, ";"),
                        in(reg64) at, $(in($class) $part,)* options(nostack),
                    );
                }
            }

            #[inline(always)]
            unsafe fn load_shared(at: u32) -> Self {
                $(let $part;)*
                // SAFETY: the caller vouches for the address.
                unsafe {
                    asm!(
                        concat!("ld.shared.", $ptx, " ", $operand, ", [{}];"),
                        $(out($class) $part,)* in(reg32) at, options(nostack),
                    );
                }
                $whole
            }

            #[inline(always)]
            unsafe fn store_shared(self, at: u32) {
                let $whole = self;
                // SAFETY: the caller vouches for the address.
                unsafe {
                    asm!(
                        concat!("st.shared.", $ptx, " [{}], ", $operand, ";"),
                        in(reg32) at, $(in($class) $part,)* options(nostack),
                    );
                }
            }
        }
    )*};
}

elements! {
    u8: "u8" "{}", a in reg16(a);
    u16: "u16" "{}", a in reg16(a);
    u32: "u32" "{}", a in reg32(a);
    f32: "f32" "{}", a in reg32(a);
    [f32; 2]: "v2.f32" "{{{}, {}}}", [a, b] in reg32(a b);
    [u32; 4]: "v4.u32" "{{{}, {}, {}, {}}}", [a, b, c, d] in reg32(a b c d);
    [f32; 4]: "v4.f32" "{{{}, {}, {}, {}}}", [a, b, c, d] in reg32(a b c d);
}
