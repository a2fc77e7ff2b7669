//! The fields of a JSON object, read with errors that name them. A `null` counts as no field.

use serde_json::{Map, Value};

/// An error shows so many characters of a wrong value.
const SHOWN_CHARACTERS: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub(super) fn of(value: &'a Value) -> Option<Self> {
        value.as_object().map(Self)
    }

    pub(super) fn get(self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    fn read<T>(
        self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.get(name) else { return Ok(None) };
        convert(value).map(Some).ok_or_else(|| {
            let shown: String = value.to_string().chars().take(SHOWN_CHARACTERS).collect();
            format!("`{name}` is {shown}, and has to be {expected}")
        })
    }

    pub(super) fn size(self, name: &str, most: usize) -> Result<Option<usize>, String> {
        self.read(name, &format!("a whole number from 1 to {most}"), |value| {
            value.as_u64().map(|size| size as usize).filter(|size| (1..=most).contains(size))
        })
    }

    /// A size for which `null` means none, and not the default.
    pub(super) fn size_or(
        self,
        name: &str,
        most: usize,
        default: Option<usize>,
    ) -> Result<Option<usize>, String> {
        if self.0.contains_key(name) { self.size(name, most) } else { Ok(default) }
    }

    pub(super) fn number(self, name: &str) -> Result<Option<f64>, String> {
        self.read(name, "a number of at least 0", |value| value.as_f64().filter(|&n| n >= 0.0))
    }

    pub(super) fn positive(self, name: &str) -> Result<Option<f64>, String> {
        self.read(name, "a number above 0", |value| value.as_f64().filter(|&n| n > 0.0))
    }

    /// A switch that is off by default.
    pub(super) fn flag(self, name: &str) -> Result<bool, String> {
        Ok(self.read(name, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    pub(super) fn text(self, name: &str) -> Result<Option<&'a str>, String> {
        self.read(name, "text", Value::as_str)
    }

    pub(super) fn object(self, name: &str) -> Result<Option<Self>, String> {
        self.read(name, "an object", Self::of)
    }
}
