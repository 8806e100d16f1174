//! Clearing the copies of rows that SQLite leaves behind when it rearranges a page.
//!
//! `secure_delete` zeroes a deleted row and a freed page. But a page that is split or merged keeps
//! its old bytes in the unallocated region between its cell pointers and its cells, and only a
//! `VACUUM`, which writes the whole file twice, clears those. This zeroes just these regions, as
//! SQLite's own `scrub.c` does in a copy. SQLite never reads them, so neither a reader nor a crash
//! can be harmed. The layout is that of <https://sqlite.org/fileformat2.html#b_tree_pages>.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::PAGE_BYTES;

/// The B-tree pages that can hold an id. Page 1, whose header lies elsewhere, is not among them.
pub const PAGES: &str = "SELECT pageno FROM dbstat
    WHERE name IN ('templates', 'templates_by_id') AND pagetype IN ('leaf', 'internal')";

/// Zeroes the unallocated regions of these pages, durably. Nobody may write to the file meanwhile.
pub fn zero_unallocated(file: &File, pages: &[u32]) -> io::Result<()> {
    let mut page = [0; PAGE_BYTES as usize];
    for &number in pages {
        let start = u64::from(number - 1) * PAGE_BYTES;
        file.read_exact_at(&mut page, start)?;
        let region = unallocated(&page);
        let offset = start + region.start as u64;
        if let Some(stale) = page.get_mut(region)
            && stale.iter().any(|&byte| byte != 0)
        {
            stale.fill(0);
            file.write_all_at(stale, offset)?;
        }
    }
    file.sync_data()
}

fn unallocated(page: &[u8; PAGE_BYTES as usize]) -> Range<usize> {
    let field = |at: usize| usize::from(u16::from_be_bytes([page[at], page[at + 1]]));
    let (is_leaf, cells, first_cell) = (page[0] & 8 != 0, field(3), field(5));
    (if is_leaf { 8 } else { 12 }) + 2 * cells..first_cell
}
