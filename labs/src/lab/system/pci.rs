//! The first 64 bytes of a PCI device's configuration space, which any user may read.

use gpulab_results::units;
use itertools::Itertools;

/// The header, as 32-bit registers.
pub struct Header([u32; 16]);

const BARS: std::ops::Range<usize> = 4..10;

impl Header {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let registers = bytes.as_chunks().0.first_chunk()?;
        Some(Self(registers.map(u32::from_le_bytes)))
    }

    pub fn identity(&self) -> String {
        let [ids, _, class, ..] = self.0;
        let kind = match class >> 16 {
            0x0300 => " (VGA controller)",
            0x0302 => " (3D controller)",
            _ => "",
        };
        format!(
            "vendor {:04x}, device {:04x}, revision {:02x}, class {:06x}{kind}",
            ids & 0xffff,
            ids >> 16,
            class & 0xff,
            class >> 8
        )
    }

    /// What the system has let the device do. Without "bus master" it could start no DMA.
    pub fn command(&self) -> String {
        let command = self.0[1] & 0xffff;
        let bits =
            [(0, "I/O ports"), (1, "memory"), (2, "bus master"), (10, "no legacy interrupt")];
        let set = bits.iter().filter(|(bit, _)| command >> bit & 1 == 1).map(|(_, name)| name);
        format!("{command:#06x}: {}", set.format(", "))
    }

    /// The windows that the device has in the CPU's address space. Their sizes come from sysfs's
    /// `resource`, since sizing a register means writing to it.
    pub fn bars(&self, resource: &str) -> Vec<(usize, String)> {
        let mut registers = self.0[BARS].iter().copied().enumerate();
        let mut bars = Vec::new();
        while let Some((index, low)) = registers.next() {
            let prefetchable = if low & 8 == 0 { "" } else { " prefetchable" };
            let (kind, address) = match low & 7 {
                _ if low == 0 => continue,
                0 => (format!("32-bit{prefetchable} memory"), u64::from(low & !15)),
                // The next register holds the upper half of the address.
                4 => {
                    let high = registers.next().map_or(0, |(_, high)| u64::from(high));
                    (format!("64-bit{prefetchable} memory"), high << 32 | u64::from(low & !15))
                }
                _ => ("I/O ports".into(), u64::from(low & !3)),
            };
            let size = resource.lines().nth(index).and_then(window_bytes).map(units::size);
            let size = size.unwrap_or("an unknown amount".into());
            bars.push((index, format!("{size} of {kind} at {address:#x}")));
        }
        bars
    }
}

/// The size in a line of `resource`: first address, last address and flags.
fn window_bytes(line: &str) -> Option<u64> {
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (first, last) = line.split_whitespace().map(number).next_tuple()?;
    last?.checked_sub(first?).filter(|&span| span > 0)?.checked_add(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_a_header() {
        let mut registers = [0u32; 16];
        registers[..3].copy_from_slice(&[0x2330_10de, 0x0010_0406, 0x0302_00a1]);
        registers[BARS].copy_from_slice(&[0xc000_000c, 0xd0, 0xfb00_0000, 0, 0, 0xe001]);
        let header = Header::new(bytemuck::bytes_of(&registers)).unwrap();
        let identity = "vendor 10de, device 2330, revision a1, class 030200 (3D controller)";
        assert_eq!(header.identity(), identity);
        assert_eq!(header.command(), "0x0406: memory, bus master, no legacy interrupt");
        let resource =
            "0xd0c0000000 0xd0c0ffffff 0x14220c\n0x0 0x0 0x0\n0xfb000000 0xfb003fff 0x200";
        let expected = [
            (0, "16 MiB of 64-bit prefetchable memory at 0xd0c0000000"),
            (2, "16 KiB of 32-bit memory at 0xfb000000"),
            (5, "an unknown amount of I/O ports at 0xe000"),
        ];
        assert_eq!(header.bars(resource), expected.map(|(index, text)| (index, text.into())));
        assert!(Header::new(&[0; 63]).is_none());
    }
}
