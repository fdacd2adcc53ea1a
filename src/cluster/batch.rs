//! Calls as `lua/calls.lua` reads them, and its replies.

use std::sync::LazyLock;

use redis::{Cmd, ErrorKind, RedisResult, Value};
use smallvec::SmallVec;

use super::address::{self, ClientHash};
use super::connection::Script;
use super::view::Stamp;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        include_str!("lua/allowance.lua"),
        include_str!("lua/window.lua"),
        include_str!("lua/bucket.lua"),
        include_str!("lua/slots.lua"),
        include_str!("lua/spread.lua"),
        include_str!("lua/hold.lua"),
        include_str!("lua/calls.lua"),
    ))
});

/// A rule's settings for one limit. Times are in microseconds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Terms {
    pub(super) kind: &'static str,
    pub(super) limit: u64,
    pub(super) period: u64,
    pub(super) bucket: u64,
    pub(super) lease: u64,
    pub(super) spreads: Spreads,
    /// For a calendar, the start of the window before the present one, and the next four starts.
    pub(super) boundaries: Option<[Stamp; 5]>,
}

/// When to look for buckets that were counted under a much longer period.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spreads {
    Never,
    IfOverLimit,
    Always,
}

/// What a key that has nothing in Redis does with the cell that it shares with others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Ignores,
    StartsFrom,
    Joins,
}

pub(super) type Detail = (&'static str, u64, u64);

/// What is asked of one allowance.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) client: ClientHash,
    /// The addresses of the rule. Those after the first `names` count only if they exist.
    pub(super) addresses: SmallVec<[u64; 2]>,
    pub(super) names: usize,
    pub(super) cell: Cell,
    /// The address that its cell is known by, and then those from before a reload, which are only read.
    pub(super) cell_addresses: SmallVec<[u64; 2]>,
    /// Redis makes the updates under one id once, however often they are sent.
    pub(super) id: Option<u64>,
    pub(super) terms: Terms,
    pub(super) needed: u64,
    /// Without any, it asks a window for all that it needs.
    pub(super) details: Vec<Detail>,
}

pub(super) struct Reply {
    /// Redis's time.
    pub(super) then: Stamp,
    pub(super) granted: u64,
    pub(super) counted_at: Stamp,
    pub(super) stored: Vec<u8>,
    pub(super) is_of_cell: bool,
}

impl Call {
    fn keys(&self) -> usize {
        self.addresses.len() + self.cells().len() + usize::from(self.id.is_some())
    }

    fn cells(&self) -> &[u64] {
        if self.cell == Cell::Ignores { &[] } else { &self.cell_addresses }
    }

    pub(super) fn has_updates(&self) -> bool {
        self.details.iter().any(|(word, ..)| *word == "updates")
    }

    /// The same call for its cell alone.
    pub(super) fn for_cell(&self) -> Self {
        Self { addresses: SmallVec::new(), names: 0, cell: Cell::Joins, id: None, ..self.clone() }
    }

    /// The same call for each of its names alone.
    pub(super) fn split(&self) -> impl Iterator<Item = Self> {
        self.addresses[..self.names].iter().map(|name| Self {
            addresses: [*name].into_iter().collect(),
            names: 1,
            cell: Cell::Ignores,
            id: None,
            ..self.clone()
        })
    }
}

pub(super) fn command(namespace: &str, calls: &[Call], is_loaded: bool) -> Cmd {
    let (mut command, mut key) = (SCRIPT.command(is_loaded), Vec::with_capacity(128));
    command.arg(calls.iter().map(Call::keys).sum::<usize>());
    // The records are the first argument, and Lua counts from one.
    let (mut records, mut next, mut terms) = (Vec::with_capacity(24 * calls.len()), 2, None);
    for call in calls {
        for rule in &call.addresses {
            command.arg(address::allowance(&mut key, namespace, &call.client, *rule));
        }
        for rule in call.cells() {
            command.arg(address::cell(&mut key, namespace, call.client.slot, *rule));
        }
        if let Some(id) = call.id {
            command.arg(address::marker(&mut key, namespace, &call.client, id));
        }
        let (_, terms_at) =
            *terms.insert(terms.filter(|(it, _)| *it == call.terms).unwrap_or_else(|| {
                let length = if call.terms.boundaries.is_some() { 11 } else { 6 };
                next += length;
                (call.terms, next - length)
            }));
        let (from, guesses) = (next, call.addresses.len() - call.names);
        next += 3 * call.details.len() as u32;
        records.extend([
            call.names as u8,
            guesses as u8,
            2 * call.cells().len() as u8 + u8::from(call.cell == Cell::Joins),
            call.id.is_some().into(),
        ]);
        records.extend([terms_at, from, next - 1].map(u32::to_be_bytes).as_flattened());
        records.extend((call.needed as f64).to_be_bytes());
    }
    command.arg(&records[..]);
    for same in calls.chunk_by(|a, b| a.terms == b.terms) {
        let Terms { kind, limit, period, bucket, lease, spreads, boundaries } = same[0].terms;
        command.arg((kind, limit, period, bucket, lease, spreads as u32));
        boundaries.into_iter().flatten().for_each(|time| _ = command.arg(time));
        same.iter().flat_map(|call| &call.details).for_each(|detail| _ = command.arg(detail));
    }
    command
}

pub(super) fn replies(calls: &[Call], reply: Value) -> RedisResult<Vec<Reply>> {
    let mut values = reply.into_sequence().unwrap_or_default().into_iter();
    let (Some(Value::Int(then)), true) = (values.next(), values.len() == calls.len()) else {
        return Err((ErrorKind::UnexpectedReturnType, "the script's reply is not whole").into());
    };
    let read = |(value, call): (Value, &Call)| {
        let (granted, counted_at, stored, is_of_cell) = match value {
            Value::BulkString(stored) => (call.needed, then as Stamp, stored, false),
            value => redis::from_redis_value(value)?,
        };
        Ok(Reply { then: then as Stamp, granted, counted_at, stored, is_of_cell })
    };
    values.zip(calls).map(read).collect()
}
