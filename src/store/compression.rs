//! Values as small bytes, with a checksum that shows damage.

use std::cell::RefCell;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd::zstd_safe::{CCtx, CParameter, DCtx, compress_bound, get_frame_content_size};

/// As zstd's level. Below zero it only looks for repeats, and spares the tables that cost small values most.
#[derive(Clone, Copy)]
pub enum Effort {
    /// For what is soon packed again, or is mostly random.
    Least = -1,
    Usual = 3,
}

thread_local! {
    // Making one costs more than a small commit does.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

pub fn compress(bytes: &[u8], effort: Effort) -> Vec<u8> {
    let mut compressed = Vec::with_capacity(compress_bound(bytes.len()));
    let done = COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_parameter(CParameter::CompressionLevel(effort as i32))?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        compressor.compress2(&mut compressed, bytes)
    });
    done.expect("the buffer has room for the worst case");
    compressed
}

/// `None` if they are damaged.
pub fn decompress(compressed: &[u8]) -> Option<Vec<u8>> {
    with_differences(&[], compressed)
}

/// For a small value in memory that is much like another. It has no checksum.
pub fn differences(model: &[u8], bytes: &[u8]) -> Box<[u8]> {
    let mut compressed = Vec::with_capacity(compress_bound(bytes.len()));
    let done = COMPRESSOR.with_borrow_mut(|it| {
        it.compress_using_dict(&mut compressed, bytes, model, Effort::Least as i32)
    });
    done.expect("the buffer has room for the worst case");
    compressed[..].into()
}

pub fn with_differences(model: &[u8], differences: &[u8]) -> Option<Vec<u8>> {
    let size = get_frame_content_size(differences).ok()??;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(size).ok()?).ok()?;
    let done =
        DECOMPRESSOR.with_borrow_mut(|it| it.decompress_using_dict(&mut bytes, differences, model));
    done.ok().map(|_| bytes)
}

pub fn pack(value: &impl Serialize, effort: Effort) -> Vec<u8> {
    compress(
        &postcard::to_allocvec(value).expect("a vector takes every write"),
        effort,
    )
}

/// `None` if they are damaged.
pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Option<T> {
    postcard::from_bytes(&decompress(packed)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_and_no_cut_gives_other_bytes() {
        let text = "a level of 4.2 m; ".repeat(20);
        let packed = compress(text.as_bytes(), Effort::Usual);
        assert_eq!(decompress(&packed).unwrap(), text.as_bytes());
        for bit in 0..packed.len() * 8 {
            let mut damaged = packed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decompress(&damaged).is_none_or(|it| it == text.as_bytes()));
            assert_eq!(decompress(&packed[..bit / 8]), None);
        }
    }
}
