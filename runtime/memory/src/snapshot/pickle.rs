//! A reader for pickles of plain data, which cannot execute anything.
//!
//! Snapshots refer to each stack frame thousands of times. General readers copy a value at each
//! reference, so a small file can fill the memory; here values are nodes that refer to each other.

use std::borrow::Cow;

use crate::InvalidInput;

type NodeId = u32;

/// A snapshot nests six deep.
const MAX_DEPTH: usize = 64;
/// About 20 million events, and 3 GiB of our own memory.
const MAX_VALUES: usize = 1 << 27;
/// Records have a dozen keys and texts are short. What many references share must be cheap to read.
const MAX_KEYS: usize = 64;
const MAX_TEXT: usize = 1024;

#[derive(Debug)]
enum Node<'a> {
    /// Also any integer that is negative or has over 64 bits.
    None,
    Int(u64),
    Float(f64),
    Text(&'a [u8]),
    List(Vec<NodeId>),
    /// Keys and values in turn.
    Dict(Vec<NodeId>),
}

/// A parsed pickle.
pub(super) struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    root: NodeId,
}

/// A value in a [`Pickle`]. Tuples and sets count as lists, booleans as integers, bytes as text.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    nodes: &'a [Node<'a>],
    id: NodeId,
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, InvalidInput> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        let root = machine.run().map_err(|fault| {
            let offset = bytes.len() - machine.rest.len();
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
        Ok(Self { nodes: machine.nodes, root })
    }

    /// Above every [`Value::identity`].
    pub fn values(&self) -> usize {
        self.nodes.len()
    }

    pub fn root(&self) -> Value<'_> {
        Value { nodes: &self.nodes, id: self.root }
    }
}

impl<'a> Value<'a> {
    /// The same for all references to one object.
    pub fn identity(self) -> usize {
        self.id as usize
    }

    pub fn as_u64(self) -> Option<u64> {
        match *self.node() {
            Node::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_f64(self) -> Option<f64> {
        match *self.node() {
            Node::Float(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self.node() {
            Node::Text(bytes) => Some(&bytes[..bytes.len().min(MAX_TEXT)]),
            _ => None,
        }
    }

    /// A file's name need not be UTF-8.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        self.as_bytes().map(String::from_utf8_lossy)
    }

    pub fn as_list(self) -> Option<impl ExactSizeIterator<Item = Value<'a>>> {
        match self.node() {
            Node::List(items) => Some(items.iter().map(move |&id| Value { id, ..self })),
            _ => None,
        }
    }

    pub fn get(self, key: &str) -> Option<Value<'a>> {
        let Node::Dict(items) = self.node() else { return None };
        let is_key = |id: NodeId| matches!(self.nodes[id as usize], Node::Text(text) if text == key.as_bytes());
        items
            .chunks_exact(2)
            .take(MAX_KEYS)
            .find(|pair| is_key(pair[0]))
            .map(|pair| Value { id: pair[1], ..self })
    }

    /// The whole number under `key`.
    pub fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    /// The text under `key`, or an empty one.
    pub fn text(self, key: &str) -> &'a [u8] {
        self.get(key).and_then(Value::as_bytes).unwrap_or_default()
    }

    /// The items of the list under `key`, or none.
    pub fn items(self, key: &str) -> impl Iterator<Item = Value<'a>> + use<'a> {
        self.get(key).and_then(Value::as_list).into_iter().flatten()
    }

    fn node(self) -> &'a Node<'a> {
        &self.nodes[self.id as usize]
    }
}

const PROTO: u8 = 0x80;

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
    nodes: Vec<Node<'a>>,
    stack: Vec<NodeId>,
    marks: Vec<usize>,
    memo: Vec<NodeId>,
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
                b'}' => self.push(Node::Dict(Vec::new()))?,
                b']' | b')' | 0x8f => self.push(Node::List(Vec::new()))?,
                b't' | 0x91 => self.pop_marked().and_then(|items| self.push(Node::List(items)))?,
                opcode @ 0x85..=0x87 => {
                    let items = self.pop(usize::from(opcode - 0x84))?; // TUPLE1 to TUPLE3
                    self.push(Node::List(items))?;
                }
                b'a' => self.pop(1).and_then(|items| self.extend_top(items))?,
                b's' => self.pop(2).and_then(|items| self.extend_top(items))?,
                b'e' | b'u' | 0x90 => self.pop_marked().and_then(|items| self.extend_top(items))?,
                0x94 => self.remember(self.memo.len() as u64)?, // MEMOIZE
                b'q' => self.number(1).and_then(|key| self.remember(key))?,
                b'r' => self.number(4).and_then(|key| self.remember(key))?,
                b'h' => self.recall(1)?,
                b'j' => self.recall(4)?,
                b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                    return Err(Fault::Code);
                }
                _ => return Err(Fault::Damaged),
            }
        }
    }

    fn take(&mut self, count: u64) -> Result<&'a [u8], Fault> {
        let count = usize::try_from(count).map_err(|_| Fault::Truncated)?;
        self.rest.split_off(..count).ok_or(Fault::Truncated)
    }

    fn number(&mut self, width: u64) -> Result<u64, Fault> {
        Ok(self.take(width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn push(&mut self, node: Node<'a>) -> Result<(), Fault> {
        if self.nodes.len() == MAX_VALUES {
            return Err(Fault::TooMany);
        }
        self.stack.push(self.nodes.len() as NodeId);
        self.nodes.push(node);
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
        let text = self.take(length)?;
        self.push(Node::Text(text))
    }

    fn top(&self) -> Result<NodeId, Fault> {
        self.stack.last().copied().ok_or(Fault::Damaged)
    }

    fn pop(&mut self, count: usize) -> Result<Vec<NodeId>, Fault> {
        let from = self.stack.len().checked_sub(count).ok_or(Fault::Damaged)?;
        Ok(self.stack.split_off(from))
    }

    fn pop_marked(&mut self) -> Result<Vec<NodeId>, Fault> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop(count.ok_or(Fault::Damaged)?)
    }

    fn extend_top(&mut self, mut items: Vec<NodeId>) -> Result<(), Fault> {
        let top = self.top()?;
        match &mut self.nodes[top as usize] {
            Node::List(held) | Node::Dict(held) if held.is_empty() => *held = items,
            Node::List(held) | Node::Dict(held) => held.append(&mut items),
            _ => return Err(Fault::Damaged),
        }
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

    fn recall(&mut self, width: u64) -> Result<(), Fault> {
        let key = self.number(width)?;
        self.stack.push(*self.memo.get(key as usize).ok_or(Fault::Damaged)?);
        Ok(())
    }
}
