//! The replies to POP's requests.

use super::receipt::{Item, MAX_POP_MESSAGES, Mark, Offsets, Receipt};
use crate::wire::walker::{Found, Walker};
use crate::wire::{Error, Header, Reply, Str};

/// The header of a reply to any request that a popping member makes.
///
/// Receipts come from here alone. What a record says of its topic and its handle differs between the
/// broker's two POP services.
#[derive(Clone, Debug, Default)]
pub struct PopReply {
    /// What any reply has.
    pub plain: Reply,
    /// A watch found a message, or a pop left some.
    pub has_more: bool,
    /// The pop time, the invisible time and the revive queue.
    hidden: Option<(i64, i64, u32)>,
    /// The mark, queue id and start of each item, and how many of `offsets` are its own.
    items: heapless::Vec<(Mark, u32, u64, u8), { MAX_POP_MESSAGES as usize }>,
    offsets: heapless::Vec<u64, { MAX_POP_MESSAGES as usize }>,
}

impl PopReply {
    /// Reads the fields. If the lists of a pop's offsets are malformed, it has no items.
    pub fn from_header(header: &Header<'_>) -> Self {
        let mut reply = Self {
            plain: Reply::from_header(header),
            ..Self::default()
        };
        let (mut pop_time, mut invisible_ms, mut revive_queue) = (None, None, None);
        let (mut starts, mut offsets) = (None, None);
        for (name, value) in header.fields() {
            match name.as_bytes().unwrap_or_default() {
                b"popTime" => pop_time = value.number(),
                b"invisibleTime" => invisible_ms = value.number(),
                b"reviveQid" => revive_queue = value.required_number().ok(),
                b"restNum" => reply.has_more = value.number() > Some(0),
                b"hasMsg" => reply.has_more = value.is("true"),
                b"startOffsetInfo" => starts = value.as_str(),
                b"msgOffsetInfo" => offsets = value.as_str(),
                _ => {}
            }
        }
        reply.hidden = (|| Some((pop_time?, invisible_ms?, revive_queue?)))();
        let lists = reply.hidden.and(starts.zip(offsets));
        if lists.and_then(|lists| reply.read_items(lists)).is_none() {
            reply.items.clear();
            reply.offsets.clear();
        }
        reply
    }

    fn read_items(&mut self, (starts, offsets): (&str, &str)) -> Option<()> {
        let (mut starts, lists) = (starts.split(';'), offsets.split(';'));
        for list in lists {
            let ((mark, queue_id, start), list) = (words(starts.next()?)?, words(list)?);
            let (start, mut checked) = (number(start)?, Offsets::default());
            for offset in list.2.split(',') {
                let offset = number(offset)?;
                checked.push(offset)?;
                self.offsets.push(offset).ok()?;
            }
            let count = checked.iter().len() as u8;
            ((mark, queue_id) == (list.0, list.1)).then_some(())?;
            self.items.push((mark, queue_id, start, count)).ok()?;
        }
        starts.next().is_none().then_some(())
    }

    /// How many messages a pop took.
    pub fn messages(&self) -> u32 {
        self.offsets.len() as u32
    }

    /// What a pop took from each queue, in the order of the records.
    pub fn items(&self) -> impl Iterator<Item = Item> {
        let mut offsets = self.offsets.iter().copied();
        self.items
            .iter()
            .filter_map(move |&(mark, queue_id, start, count)| {
                Some(Item {
                    receipt: self.receipt(mark, queue_id, start)?,
                    offsets: offsets.by_ref().take(count.into()).collect(),
                })
            })
    }

    /// The receipt of a message that this reply says was hidden anew. It starts at the message itself.
    pub fn renewed(&self, former: Receipt, offset: u64) -> Option<Receipt> {
        self.receipt(former.mark, former.queue_id, offset)
    }

    fn receipt(&self, mark: Mark, queue_id: u32, start: u64) -> Option<Receipt> {
        let (pop_time, invisible_ms, revive_queue) = self.hidden?;
        Some(Receipt {
            mark,
            queue_id,
            start,
            pop_time,
            invisible_ms,
            revive_queue,
        })
    }
}

fn number(text: &str) -> Option<u64> {
    Str::from(text).required_number().ok()
}

/// An item is a mark, a queue id and one more word.
fn words(item: &str) -> Option<(Mark, u32, &str)> {
    let (mark, rest) = item.split_once(' ')?;
    let (queue_id, last) = rest.split_once(' ')?;
    let marks = [Mark::Topic, Mark::Retry, Mark::RetryV2];
    let mark = marks.into_iter().find(|it| it.digit() == mark)?;
    Some((mark, number(queue_id)?.try_into().ok()?, last))
}

/// Reads from a member's assignment whether its group is set to POP, as the body streams in.
#[derive(Clone, Debug, Default)]
pub struct ModeReader {
    walker: Walker,
    has_list: bool,
    is_at_mode: bool,
    is_pop: bool,
}

impl ModeReader {
    /// Reads from the front of `input`, and leaves a tail that must be presented again with more.
    pub fn feed(&mut self, input: &mut &[u8]) -> Result<(), Error> {
        while let Some((_, found)) = self.walker.next(input)? {
            match found {
                Found::Key(key) => {
                    self.has_list |= key.is("messageQueueAssignments");
                    self.is_at_mode = key.is("mode");
                }
                Found::Value(mode) => self.is_pop |= self.is_at_mode && mode.is("POP"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the body has ended.
    pub fn is_complete(&self) -> bool {
        self.walker.is_complete()
    }

    /// `None` if the broker does not know the member or the topic yet. An empty list is that of a
    /// pulling member without queues: under POP every member has some.
    pub fn is_pop(&self) -> Option<bool> {
        (self.is_complete() && self.has_list).then_some(self.is_pop)
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::wire::Format;

    fn popped(starts: &str, offsets: &str) -> Vec<(Mark, u32, u64, Vec<u64>)> {
        let json = std::format!(
            r#"{{"code":0,"flag":1,"extFields":{{"popTime":"9","invisibleTime":"8","reviveQid":"2","startOffsetInfo":"{starts}","msgOffsetInfo":"{offsets}"}}}}"#
        );
        let reply = PopReply::from_header(&Header::parse(Format::Json, json.as_bytes()).unwrap());
        let flat = |Item { receipt, offsets }| {
            let offsets = offsets.iter().collect();
            (receipt.mark, receipt.queue_id, receipt.start, offsets)
        };
        reply.items().map(flat).collect()
    }

    #[test]
    fn reads_the_items_of_a_pop() {
        assert_eq!(
            popped("0 3 40;1 0 7", "0 3 42,47;1 0 7"),
            [
                (Mark::Topic, 3, 40, [42, 47].into()),
                (Mark::Retry, 0, 7, [7].into())
            ]
        );
    }

    #[test]
    fn lists_that_contradict_each_other_give_no_items() {
        let many = Vec::from_iter((0..33).map(|it| std::format!("{it}"))).join(",");
        for (starts, offsets) in [
            ("0 3 40", "0 4 42"),
            ("0 3 40;1 0 7", "0 3 42"),
            ("0 3 40", "0 3 42;1 0 7"),
            ("0 3 40", "0 3 42,42"),
            ("0 3 40", "0 3 43,42"),
            ("0 3 -1", "0 3 42"),
            ("3 3 40", "3 3 42"),
            ("0 3 40", "0 3 "),
            ("0 3 0", "0 3 0,99999999999"),
            ("0 3 0", &std::format!("0 3 {many}")),
        ] {
            assert_eq!(popped(starts, offsets), [], "{starts} / {offsets}");
        }
    }

    #[test]
    fn reads_the_mode_from_an_assignment() {
        let is_pop = |body: &str| {
            let mut reader = ModeReader::default();
            reader.feed(&mut body.as_bytes()).unwrap();
            reader.is_pop()
        };
        let list = |mode| {
            std::format!(
                r#"{{"messageQueueAssignments":[{{"messageQueue":{{"topic":"POP"}},"mode":"{mode}"}}]}}"#
            )
        };
        assert_eq!(is_pop(&list("POP")), Some(true));
        assert_eq!(is_pop(&list("PULL")), Some(false));
        assert_eq!(is_pop(r#"{"messageQueueAssignments":[]}"#), Some(false));
        assert_eq!(is_pop("{}"), None);
    }
}
