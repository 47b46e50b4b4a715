//! JSON documents of 16 KiB, and the file in which Java's compressors leave them.

use std::io;
use std::path::Path;

use serde_json::{Value, json};

/// The size of each document.
pub const BYTES: usize = 16 << 10;
/// Message `n` has document `n % COUNT`. It is a prime, so that every queue gets all of them.
pub const COUNT: u32 = 509;

/// The first eight bytes of a message's document.
pub(crate) fn start(sequence: u32) -> [u8; 8] {
    let mut bytes = [0; 8];
    bytes.copy_from_slice(format!(r#"{{"{:04}":"#, sequence % COUNT).as_bytes());
    bytes
}

/// A list of orders, the same in every run.
pub(crate) fn document(number: u32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number.into());
    let mut text = start(number).to_vec();
    let mut separator = b'[';
    loop {
        let order = order(&mut random).to_string();
        if text.len() + order.len() + ",]}".len() > BYTES {
            break;
        }
        text.push(std::mem::replace(&mut separator, b','));
        text.extend(order.bytes());
    }
    text.extend(b"]}");
    text.resize(BYTES, b' ');
    text
}

fn order(random: &mut fastrand::Rng) -> Value {
    const CITIES: [&str; 6] = ["Hangzhou", "Lagos", "Lima", "Oslo", "Pune", "Toronto"];
    const STATES: [&str; 4] = ["created", "paid", "shipped", "delivered"];
    let items: Vec<_> = (0..random.u8(1..5))
        .map(|_| {
            json!({
                "sku": format!("SKU-{:05}", random.u32(..20_000)),
                "quantity": random.u8(1..10),
                "unit_price_cents": random.u32(99..50_000),
            })
        })
        .collect();
    json!({
        "order_id": format!("{:016x}", random.u64(..)),
        "created_at_ms": 1_790_000_000_000 + random.u64(..86_400_000),
        "customer": { "id": random.u32(..1_000_000), "city": random.choice(CITIES) },
        "status": random.choice(STATES),
        "gift_wrapped": random.bool(),
        "items": items,
    })
}

/// Reads the compressed documents, each of which follows its length in four bytes.
pub fn read_compressed(path: &Path) -> io::Result<Vec<Vec<u8>>> {
    let file = std::fs::read(path)?;
    let mut rest = &file[..];
    let mut next = || {
        let (length, tail) = rest.split_first_chunk()?;
        let (body, tail) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        rest = tail;
        Some(body.to_vec())
    };
    let bodies: Option<_> = (0..COUNT).map(|_| next()).collect();
    bodies.ok_or_else(|| io::Error::other(format!("{} is cut short", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_json_that_begins_with_its_number() {
        let text = document(42);
        assert_eq!((text.len(), &text[..8]), (BYTES, &start(COUNT + 42)[..]));
        let value: Value = serde_json::from_slice(&text).unwrap();
        assert!(value["0042"].as_array().unwrap().len() > 20);
    }
}
