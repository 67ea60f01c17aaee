//! The `read` tool.

use super::access::WorkspaceFiles;
use crate::protocol::limits::{READ_BYTES, READ_FILE_BYTES};
use crate::protocol::results::ReadResult;
use crate::protocol::text::hex;
use crate::protocol::tools::Encoding;
use crate::protocol::{Code, Result, tools};
use base64::prelude::*;
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Read};

pub fn read(files: &WorkspaceFiles<'_>, input: &tools::Read) -> Result<ReadResult> {
    let path = files.readable(&input.path)?;
    let (file, stat) = files.open(&path)?;
    if stat.st_size as u64 > READ_FILE_BYTES {
        let error = Code::LimitExceeded.with(format_args!("{} is over {READ_FILE_BYTES} bytes", input.path));
        return Err(error.fix("read part of it with `exec`"));
    }
    let first = input.offset.unwrap_or(0);
    let end = input.limit.map_or(u64::MAX, |limit| first.saturating_add(limit));
    let room = input.max_bytes.unwrap_or(READ_BYTES);
    let (mut content, mut hasher, mut line, mut truncated) = (Vec::new(), Sha256::new(), 0, false);
    let mut reader = BufReader::with_capacity(256 << 10, file.take(READ_FILE_BYTES));
    loop {
        let chunk = reader.fill_buf().map_err(|error| path.failure(error))?;
        if chunk.is_empty() {
            break;
        }
        hasher.update(chunk);
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if truncated {
                break;
            } else if line >= first {
                let kept = if line < end { piece.len().min(room - content.len()) } else { 0 };
                content.extend(&piece[..kept]);
                truncated = kept < piece.len();
            }
            line += u64::from(piece.ends_with(b"\n"));
        }
        let length = chunk.len();
        reader.consume(length);
    }
    // A cut in the middle of a character does not make the file binary.
    if let Some(error) = str::from_utf8(&content).err().filter(|error| truncated && error.error_len().is_none()) {
        content.truncate(error.valid_up_to());
    }
    let (content, encoding) = match str::from_utf8(&content) {
        Ok(text) if !text.contains('\0') => (text.to_owned(), Encoding::Utf8),
        _ => (BASE64_STANDARD.encode(&content), Encoding::Base64),
    };
    Ok(ReadResult { content, encoding, sha256: hex(&hasher.finalize()), truncated })
}
