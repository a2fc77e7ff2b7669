//! The opcodes of Python's pickle format, under the names that `pickletools` documents.
//!
//! A snapshot is a pickle. This crate writes one and `oomph-pytorch` reads one.

#![allow(missing_docs, reason = "`pickletools` defines each name")]

// The structure of the file.
pub const PROTO: u8 = 0x80;
pub const FRAME: u8 = 0x95;
pub const MARK: u8 = b'(';
pub const STOP: u8 = b'.';

// Constants and numbers.
pub const NONE: u8 = b'N';
pub const NEWTRUE: u8 = 0x88;
pub const NEWFALSE: u8 = 0x89;
pub const BININT1: u8 = b'K';
pub const BININT2: u8 = b'M';
pub const BININT: u8 = b'J';
pub const LONG1: u8 = 0x8a;
pub const BINFLOAT: u8 = b'G';

// Texts and bytes, which follow a length of one, four or eight bytes.
pub const SHORT_BINUNICODE: u8 = 0x8c;
pub const SHORT_BINBYTES: u8 = b'C';
pub const SHORT_BINSTRING: u8 = b'U';
pub const BINUNICODE: u8 = b'X';
pub const BINBYTES: u8 = b'B';
pub const BINSTRING: u8 = b'T';
pub const BINUNICODE8: u8 = 0x8d;
pub const BINBYTES8: u8 = 0x8e;
pub const BYTEARRAY8: u8 = 0x96;

// Containers.
pub const EMPTY_DICT: u8 = b'}';
pub const EMPTY_LIST: u8 = b']';
pub const EMPTY_TUPLE: u8 = b')';
pub const EMPTY_SET: u8 = 0x8f;
pub const TUPLE: u8 = b't';
pub const TUPLE1: u8 = 0x85;
pub const TUPLE2: u8 = 0x86;
pub const TUPLE3: u8 = 0x87;
pub const FROZENSET: u8 = 0x91;
pub const APPEND: u8 = b'a';
pub const APPENDS: u8 = b'e';
pub const SETITEM: u8 = b's';
pub const SETITEMS: u8 = b'u';
pub const ADDITEMS: u8 = 0x90;

// The memo, through which a value is referred to again.
pub const MEMOIZE: u8 = 0x94;
pub const BINPUT: u8 = b'q';
pub const LONG_BINPUT: u8 = b'r';
pub const BINGET: u8 = b'h';
pub const LONG_BINGET: u8 = b'j';

// These name or call Python code, which no snapshot does.
pub const GLOBAL: u8 = b'c';
pub const STACK_GLOBAL: u8 = 0x93;
pub const INST: u8 = b'i';
pub const OBJ: u8 = b'o';
pub const NEWOBJ: u8 = 0x81;
pub const NEWOBJ_EX: u8 = 0x92;
pub const REDUCE: u8 = b'R';
pub const BUILD: u8 = b'b';
pub const PERSID: u8 = b'P';
pub const BINPERSID: u8 = b'Q';
pub const EXT1: u8 = 0x82;
pub const EXT2: u8 = 0x83;
pub const EXT4: u8 = 0x84;
