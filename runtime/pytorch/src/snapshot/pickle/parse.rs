//! From a pickle's opcodes to its values.

use std::hash::BuildHasher;

use oomph_memory::InvalidInput;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Items, Node, NodeId, Span};

use crate::snapshot::pickle::Pickle;

/// A snapshot nests six deep.
const MAX_DEPTH: usize = 64;
/// About 20 million events.
const MAX_VALUES: usize = 1 << 27;
const NO_ITEMS: Items = Items::Packed(Span { start: 0, length: 0 });
const PROTO: u8 = 0x80;

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, InvalidInput> {
        let pickle = Pickle { bytes, ..Self::default() };
        // A span counts in 32 bits.
        let rest = &bytes[..bytes.len().min(u32::MAX as usize)];
        let mut machine = Machine { rest, length: rest.len(), pickle, ..Machine::default() };
        let root = machine.run().map_err(|fault| {
            let offset = machine.offset();
            InvalidInput::new(match fault {
                _ if bytes.is_empty() => "the file is empty".to_owned(),
                _ if bytes[0] != PROTO => "it is not a pickle of protocol 2 or later. Save one with `torch.cuda.memory._dump_snapshot(path)`".to_owned(),
                Fault::Truncated => format!("it is truncated: the data stops in the middle, after {} bytes. Copy or save it again", bytes.len()),
                Fault::Code => format!("it names a Python class or function at byte {offset}, and a snapshot is plain data. Nothing in it was run"),
                Fault::TooDeep => format!("it nests deeper than {MAX_DEPTH} levels, which no snapshot does"),
                Fault::TooMany => format!("it has over {MAX_VALUES} values. Record with a lower `max_entries`"),
                Fault::Damaged => format!("it is damaged at byte {offset}"),
            })
        })?;
        Ok(Self { root, ..machine.pickle })
    }
}

enum Fault {
    Truncated,
    Code,
    TooDeep,
    TooMany,
    Damaged,
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    length: usize,
    pickle: Pickle<'a>,
    stack: Vec<NodeId>,
    marks: Vec<usize>,
    memo: Vec<NodeId>,
    /// The lists so far, by their hash. A loop repeats its stacks, and equal ones share their items.
    lists: FxHashMap<u64, Span>,
}

impl<'a> Machine<'a> {
    /// Runs the opcodes of Python's `pickletools` that build plain data.
    fn run(&mut self) -> Result<NodeId, Fault> {
        loop {
            match self.take(1)?[0] {
                b'.' => return self.top(),
                PROTO => _ = self.take(1)?,
                0x95 => _ = self.take(8)?, // FRAME
                b'(' if self.marks.len() == MAX_DEPTH => return Err(Fault::TooDeep),
                b'(' => self.marks.push(self.stack.len()),
                b'N' => self.push(Node::None)?,
                0x88 => self.push(Node::Int(1))?, // NEWTRUE
                0x89 => self.push(Node::Int(0))?, // NEWFALSE
                b'K' => self.push_unsigned(1)?,
                b'M' => self.push_unsigned(2)?,
                b'J' => self.push_signed(4)?,
                0x8a => self.number(1).and_then(|length| self.push_signed(length))?, // LONG1
                b'G' => {
                    let bits = self.number(8)?.swap_bytes();
                    self.push(Node::Float(f64::from_bits(bits)))?;
                }
                0x8c | b'C' | b'U' => self.push_text(1)?,
                b'X' | b'B' | b'T' => self.push_text(4)?,
                0x8d | 0x8e | 0x96 => self.push_text(8)?,
                b'}' => self.push(Node::Dict(NO_ITEMS))?,
                b']' | b')' | 0x8f => self.push(Node::List(NO_ITEMS))?,
                b't' | 0x91 => self.marked().and_then(|count| self.push_tuple(count))?,
                opcode @ 0x85..=0x87 => self.push_tuple(usize::from(opcode - 0x84))?, // TUPLE1 to TUPLE3
                b'a' => self.extend(1)?,
                b's' => self.extend(2)?,
                b'e' | b'u' | 0x90 => self.marked().and_then(|count| self.extend(count))?,
                0x94 => self.remember(self.memo.len() as u64)?, // MEMOIZE
                b'q' => self.number(1).and_then(|key| self.remember(key))?,
                b'r' => self.number(4).and_then(|key| self.remember(key))?,
                opcode @ (b'h' | b'j') => self.recall(opcode)?,
                b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                    return Err(Fault::Code);
                }
                _ => return Err(Fault::Damaged),
            }
        }
    }

    fn offset(&self) -> usize {
        self.length - self.rest.len()
    }

    fn take(&mut self, count: u64) -> Result<&'a [u8], Fault> {
        let count = usize::try_from(count).map_err(|_| Fault::Truncated)?;
        self.rest.split_off(..count).ok_or(Fault::Truncated)
    }

    fn number(&mut self, width: u64) -> Result<u64, Fault> {
        Ok(self.take(width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn push(&mut self, node: Node) -> Result<(), Fault> {
        if self.pickle.nodes.len() == MAX_VALUES {
            return Err(Fault::TooMany);
        }
        self.stack.push(self.pickle.nodes.len() as NodeId);
        self.pickle.nodes.push(node);
        Ok(())
    }

    fn push_unsigned(&mut self, width: u64) -> Result<(), Fault> {
        let value = self.number(width)?;
        self.push(Node::Int(value))
    }

    fn push_signed(&mut self, width: u64) -> Result<(), Fault> {
        let bytes = self.take(width)?;
        let is_negative = bytes.last().is_some_and(|&high| high >= 0x80);
        let value = bytes.iter().rev().try_fold(0u64, |value, &byte| {
            value.checked_mul(256).map(|value| value | u64::from(byte))
        });
        self.push(value.filter(|_| !is_negative).map_or(Node::None, Node::Int))
    }

    fn push_text(&mut self, width: u64) -> Result<(), Fault> {
        let length = self.number(width)?;
        let start = self.offset() as u32;
        self.take(length)?;
        self.push(Node::Text(Span { start, length: length as u32 }))
    }

    fn top(&self) -> Result<NodeId, Fault> {
        self.stack.last().copied().ok_or(Fault::Damaged)
    }

    /// The number of values since the last mark.
    fn marked(&mut self) -> Result<usize, Fault> {
        self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark)).ok_or(Fault::Damaged)
    }

    fn push_tuple(&mut self, count: usize) -> Result<(), Fault> {
        let from = self.stack.len().checked_sub(count).ok_or(Fault::Damaged)?;
        self.push(Node::List(NO_ITEMS))?;
        self.stack[from..].rotate_right(1);
        self.extend(count)
    }

    /// Moves values from the top of the stack into the container below them.
    fn extend(&mut self, count: usize) -> Result<(), Fault> {
        let below = self.stack.len().checked_sub(count + 1).ok_or(Fault::Damaged)?;
        let (Pickle { nodes, packed, grown, .. }, new) =
            (&mut self.pickle, &self.stack[below + 1..]);
        let container = &mut nodes[self.stack[below] as usize];
        let is_list = matches!(container, Node::List(_)) && count > 0;
        let (Node::List(items) | Node::Dict(items)) = container else {
            return Err(Fault::Damaged);
        };
        match *items {
            Items::Packed(Span { length: 0, .. }) => {
                let span = Span { start: packed.len() as u32, length: count as u32 };
                let same =
                    is_list.then(|| *self.lists.entry(FxBuildHasher.hash_one(new)).or_insert(span));
                let same = same.filter(|same| same.start != span.start && same.of(packed) == new);
                *items = Items::Packed(same.unwrap_or(span));
                packed.extend_from_slice(if same.is_some() { &[] } else { new });
            }
            Items::Packed(span) => {
                *items = Items::Grown(grown.len() as u32);
                grown.push([span.of(packed), new].concat());
            }
            Items::Grown(place) => grown[place as usize].extend_from_slice(new),
        }
        self.stack.truncate(below + 1);
        Ok(())
    }

    /// Python numbers its keys in order, from 0 or from 1.
    fn remember(&mut self, key: u64) -> Result<(), Fault> {
        let (top, key) = (self.top()?, key as usize);
        if key > self.memo.len() + 1 {
            return Err(Fault::Damaged);
        }
        self.memo.resize(self.memo.len().max(key + 1), top);
        self.memo[key] = top;
        Ok(())
    }

    /// Reads a run of references, which is most of a snapshot. Their two widths come in no order, so
    /// this does not branch on them.
    fn recall(&mut self, mut opcode: u8) -> Result<(), Fault> {
        let mut rest = self.rest;
        while let Some(&[a, b, c, d, _]) = rest.first_chunk() {
            let (width, mask) = if opcode == b'j' { (4, u32::MAX) } else { (1, 0xff) };
            let key = u32::from_le_bytes([a, b, c, d]) & mask;
            let Some(&id) = self.memo.get(key as usize) else { break };
            self.stack.push(id);
            opcode = rest[width];
            if opcode | 2 != b'j' {
                self.rest = &rest[width..];
                return Ok(());
            }
            rest = &rest[width + 1..];
        }
        self.rest = rest;
        let key = self.number(if opcode == b'j' { 4 } else { 1 })?;
        self.stack.push(*self.memo.get(key as usize).ok_or(Fault::Damaged)?);
        Ok(())
    }
}
