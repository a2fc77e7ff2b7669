//! A reader for pickles of plain data, which cannot execute anything.
//!
//! Snapshots refer to each stack frame thousands of times. General readers copy a value at each
//! reference, so a small file can fill the memory; here values are nodes that refer to each other.

mod parse;

use std::borrow::Cow;

type NodeId = u32;

/// Records have a dozen keys and texts are short. What many references share must be cheap to read.
const MAX_KEYS: usize = 64;
const MAX_TEXT: usize = 1024;

/// Where a text lies in the file, or a container's items among all items.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    length: u32,
}

impl Span {
    fn of<T>(self, all: &[T]) -> &[T] {
        &all[self.start as usize..][..self.length as usize]
    }
}

#[derive(Clone, Copy)]
enum Items {
    /// Nearly every container gets all its items at once, and then needs no memory of its own.
    Packed(Span),
    /// The place of its own list.
    Grown(u32),
}

#[derive(Clone, Copy)]
enum Node {
    /// Also any integer that is negative or has over 64 bits.
    None,
    Int(u64),
    Float(f64),
    Text(Span),
    List(Items),
    /// Keys and values in turn.
    Dict(Items),
}

/// A parsed pickle.
#[derive(Default)]
pub(super) struct Pickle<'a> {
    bytes: &'a [u8],
    nodes: Vec<Node>,
    packed: Vec<NodeId>,
    grown: Vec<Vec<NodeId>>,
    root: NodeId,
}

/// A value in a [`Pickle`]. Tuples and sets count as lists, booleans as integers, bytes as text.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pickle: &'a Pickle<'a>,
    id: NodeId,
}

impl<'a> Pickle<'a> {
    fn items(&self, items: Items) -> &[NodeId] {
        match items {
            Items::Packed(span) => span.of(&self.packed),
            Items::Grown(place) => &self.grown[place as usize],
        }
    }

    pub fn root(&self) -> Value<'_> {
        Value { pickle: self, id: self.root }
    }
}

impl<'a> Value<'a> {
    /// The same for all references to one object.
    pub fn identity(self) -> u32 {
        self.id
    }

    /// The same for lists that were written with the very same items.
    pub fn content(self) -> Option<(u32, u32)> {
        match self.node() {
            Node::List(Items::Packed(span)) => Some((span.start, span.length)),
            Node::List(Items::Grown(place)) => Some((place, u32::MAX)),
            _ => None,
        }
    }

    pub fn as_u64(self) -> Option<u64> {
        match self.node() {
            Node::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_f64(self) -> Option<f64> {
        match self.node() {
            Node::Float(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self.node() {
            Node::Text(span) => {
                Some(&span.of(self.pickle.bytes)[..MAX_TEXT.min(span.length as usize)])
            }
            _ => None,
        }
    }

    /// A file's name need not be UTF-8.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        self.as_bytes().map(String::from_utf8_lossy)
    }

    pub fn as_list(self) -> Option<impl ExactSizeIterator<Item = Value<'a>>> {
        match self.node() {
            Node::List(items) => {
                Some(self.pickle.items(items).iter().map(move |&id| Value { id, ..self }))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        let Node::Dict(items) = self.node() else { return None };
        let is_key = |id: NodeId| matches!(self.pickle.nodes[id as usize], Node::Text(span) if span.length as usize == key.len() && span.of(self.pickle.bytes) == key.as_bytes());
        (self.pickle.items(items))
            .chunks_exact(2)
            .take(MAX_KEYS)
            .find(|pair| is_key(pair[0]))
            .map(|pair| Value { id: pair[1], ..self })
    }

    /// The whole number under `key`.
    #[inline]
    pub fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    /// The text under `key`, or an empty one.
    #[inline]
    pub fn text(self, key: &str) -> &'a [u8] {
        self.get(key).and_then(Value::as_bytes).unwrap_or_default()
    }

    /// The items of the list under `key`, or none.
    pub fn items(self, key: &str) -> impl Iterator<Item = Value<'a>> + use<'a> {
        self.get(key).and_then(Value::as_list).into_iter().flatten()
    }

    fn node(self) -> Node {
        self.pickle.nodes[self.id as usize]
    }
}
