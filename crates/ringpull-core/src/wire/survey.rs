//! Replies that tell of many queues of one topic at once: a group's progress, and granted locks.

use super::Error;
use super::walker::{
    Found::{End, Key, Value},
    Step::{InKey, Locked, Offsets, Other, QueueId},
    Walker,
};

/// What such a reply says of one queue. A granted lock has only the id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Surveyed {
    /// The queue's id on the broker that answers.
    pub queue_id: u32,
    /// The offset after its newest message.
    pub end: Option<u64>,
    /// The group's offset. A broker also gives 0 if it has none.
    pub stored: Option<u64>,
    /// Where the group's last pull or pop ended, if that is past its offset. 4.9 does not say.
    pub pulled: Option<u64>,
}

#[derive(Clone, Copy)]
enum Field {
    End,
    Stored,
    Pulled,
}

/// Passes each queue of a whole body to `on`.
pub fn read_survey(mut body: &[u8], mut on: impl FnMut(Surveyed)) -> Result<(), Error> {
    let (mut walker, mut queue_id, mut field) = (Walker::default(), None, None);
    let mut queue = Surveyed::default();
    while let Some(found) = walker.next(&mut body)? {
        match found {
            ([Offsets, InKey, QueueId] | [Locked, _, QueueId], Value(id)) => {
                queue_id = Some(id.required_number()?)
            }
            // These keys are matched here, so that the table which firmware links does not grow.
            ([Offsets, Other, _], Key(key)) => {
                field = (key.is("brokerOffset").then_some(Field::End))
                    .or(key.is("consumerOffset").then_some(Field::Stored))
                    .or(key.is("pullOffset").then_some(Field::Pulled))
            }
            ([Offsets, Other, _], Value(offset)) => match field {
                Some(Field::End) => queue.end = offset.required_number().ok(),
                Some(Field::Stored) => queue.stored = offset.required_number().ok(),
                Some(Field::Pulled) => queue.pulled = offset.required_number().ok(),
                None => {}
            },
            ([Offsets | Locked, _], End) => on(Surveyed {
                queue_id: queue_id.take().ok_or(Error::IncompleteEntry)?,
                ..core::mem::take(&mut queue)
            }),
            _ => {}
        }
    }
    walker
        .is_complete()
        .then_some(())
        .ok_or(Error::JsonTruncated)
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    type Row = (u32, Option<u64>, Option<u64>);

    fn read(body: &str) -> Result<Vec<Row>, Error> {
        let mut queues = Vec::new();
        read_survey(body.as_bytes(), |it| {
            queues.push((it.queue_id, it.end, it.stored))
        })?;
        Ok(queues)
    }

    #[test]
    fn it_reads_progress_and_locks_and_refuses_a_cut_body() {
        let progress = r#"{"consumeTps":0.0,"offsetTable":{{"brokerName":"b","queueId":3,"topic":"T"}:
            {"brokerOffset":9,"consumerOffset":5,"lastTimestamp":7},
            {"brokerName":"b","queueId":0,"topic":"T"}:{"brokerOffset":1,"consumerOffset":-1}}}"#;
        let queues = [(3, Some(9), Some(5)), (0, Some(1), None)];
        assert_eq!(read(progress).unwrap(), queues);
        assert_eq!(read(&progress[..120]), Err(Error::JsonTruncated));
        let locks = r#"{"lockOKMQSet":[{"brokerName":"b","queueId":2,"topic":"T"}]}"#;
        assert_eq!(read(locks).unwrap(), [(2, None, None)]);
    }
}
