//! Writes plain data as a Python pickle.

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::opcode;
use crate::origin::Origin;

/// The first protocol with `MEMOIZE`. Python has read it since 3.4.
const PROTOCOL: u8 = 4;

/// A value that a snapshot has many times. It is written once, and referred to afterwards.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Shared<'a> {
    /// A key, or a value from a closed set.
    Word(&'static str),
    /// The list of frames for an origin.
    Frames(&'a Origin),
}

/// A pickle that is being written.
pub(super) struct Pickler<'a> {
    bytes: Vec<u8>,
    /// The index in Python's memo of each shared value so far.
    memo: FxHashMap<Shared<'a>, u32>,
}

impl<'a> Pickler<'a> {
    pub fn new() -> Self {
        Self { bytes: vec![opcode::PROTO, PROTOCOL], memo: FxHashMap::default() }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(opcode::STOP);
        self.bytes
    }

    /// Writes any plain value, and shares no part of it.
    pub fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.bytes.push(opcode::NONE),
            Value::Bool(true) => self.bytes.push(opcode::NEWTRUE),
            Value::Bool(false) => self.bytes.push(opcode::NEWFALSE),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => self.integer(whole),
                None => self.float(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => self.text(text),
            Value::Array(items) => self.list(items, Self::value),
            Value::Object(entries) => self.dict(|pickler| {
                for (key, item) in entries {
                    pickler.text(key);
                    pickler.value(item);
                }
            }),
        }
    }

    /// Writes a shared text. It returns the pickler, so that a key's value can follow.
    pub fn word(&mut self, word: &'static str) -> &mut Self {
        self.shared(Shared::Word(word), |pickler| pickler.text(word));
        self
    }

    /// Writes a dictionary's entry whose value is a number.
    pub fn figure(&mut self, key: &'static str, figure: u64) {
        self.word(key).integer(figure as i64);
    }

    /// Writes the tuple `(0, 0)`.
    pub fn pair_of_zeros(&mut self) {
        self.bytes.extend([opcode::BININT1, 0, opcode::BININT1, 0, opcode::TUPLE2]);
    }

    pub fn empty_list(&mut self) {
        self.bytes.push(opcode::EMPTY_LIST);
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write_item: impl FnMut(&mut Self, T),
    ) {
        self.bytes.extend([opcode::EMPTY_LIST, opcode::MARK]);
        for item in items {
            write_item(self, item);
        }
        self.bytes.push(opcode::APPENDS);
    }

    /// Writes a dictionary. `write_entries` writes its keys and values in turn.
    pub fn dict(&mut self, write_entries: impl FnOnce(&mut Self)) {
        self.bytes.extend([opcode::EMPTY_DICT, opcode::MARK]);
        write_entries(self);
        self.bytes.push(opcode::SETITEMS);
    }

    /// Refers to a value that is already in the pickle, or else writes it with `write_value`.
    pub fn shared(&mut self, value: Shared<'a>, write_value: impl FnOnce(&mut Self)) {
        let Some(&index) = self.memo.get(&value) else {
            write_value(self);
            self.bytes.push(opcode::MEMOIZE);
            self.memo.insert(value, self.memo.len() as u32);
            return;
        };
        match u8::try_from(index) {
            Ok(short) => self.instruction(opcode::BINGET, &[short]),
            Err(_) => self.instruction(opcode::LONG_BINGET, &index.to_le_bytes()),
        }
    }

    fn integer(&mut self, value: i64) {
        if let Ok(short) = i32::try_from(value) {
            self.instruction(opcode::BININT, &short.to_le_bytes());
        } else {
            let digits = value.to_le_bytes();
            self.instruction(opcode::LONG1, &[digits.len() as u8]);
            self.bytes.extend(digits);
        }
    }

    fn float(&mut self, value: f64) {
        self.instruction(opcode::BINFLOAT, &value.to_be_bytes());
    }

    fn text(&mut self, text: &str) {
        self.instruction(opcode::BINUNICODE, &(text.len() as u32).to_le_bytes());
        self.bytes.extend(text.as_bytes());
    }

    fn instruction(&mut self, opcode: u8, argument: &[u8]) {
        self.bytes.push(opcode);
        self.bytes.extend(argument);
    }
}
