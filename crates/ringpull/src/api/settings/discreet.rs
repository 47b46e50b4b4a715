//! Keeps the text of a settings file, which may hold keys, out of the errors of a user's parser.
//!
//! As an error leaves a document, `toml` attaches the whole text to it: `Display` then quotes a
//! line, and `Debug` all of it. So we note the message before that, and return a new error.

use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

/// Deserializes a struct, and gives its errors nothing but their message.
pub(super) fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    inner: D,
) -> Result<T, D::Error> {
    let mut noted = None;
    let message = &mut noted;
    let outcome = T::deserialize(Noting { inner, message });
    outcome.map_err(|error| noted.map_or(error, D::Error::custom))
}

/// Wraps the deserializer, and then its visitor.
struct Noting<'a, T> {
    inner: T,
    message: &'a mut Option<String>,
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Noting<'_, D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        inner: V,
    ) -> Result<V::Value, D::Error> {
        let message = self.message;
        (self.inner).deserialize_struct(name, fields, Noting { inner, message })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Noting<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        let note = |error: &A::Error| *self.message = Some(error.to_string().trim_end().to_owned());
        self.inner.visit_map(map).inspect_err(note)
    }
}
