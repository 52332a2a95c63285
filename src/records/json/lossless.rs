//! Serializes users' types to JSON without losing NaN and infinity. JSON has neither, and
//! `serde_json` writes them as null. [`Lossless`] writes the strings `"NaN"`, `"Infinity"` and
//! `"-Infinity"`, which Cassandra and Spark read as those numbers. Views, keys and the results of
//! expressions use it.

use serde::ser::{self, Serialize, Serializer};

/// Wraps a value that is to be serialized. It also wraps the serializer, to reach nested values.
pub(crate) struct Lossless<T>(pub T);

impl<T: Serialize + ?Sized> Serialize for Lossless<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Lossless(serializer))
    }
}

fn name_of(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

/// Defines methods that delegate to the inner serializer. A nested `value` is wrapped in
/// [`Lossless`] first.
macro_rules! forward {
    (plain $($method:ident($($name:ident: $type:ty),*)),*) => {$(
        fn $method(self $(, $name: $type)*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
    (wrapping $($method:ident($($name:ident: $type:ty),*)),*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &Lossless(value))
        }
    )*};
    (compound $($kind:ident $method:ident($($name:ident: $type:ty),*)),*) => {$(
        type $kind = Lossless<S::$kind>;

        fn $method(self $(, $name: $type)*) -> Result<Self::$kind, S::Error> {
            self.0.$method($($name),*).map(Lossless)
        }
    )*};
    (parts $($kind:ident: $($method:ident($($name:ident: $type:ty),*))+),*) => {$(
        impl<S: ser::$kind> ser::$kind for Lossless<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: $type,)* value: &T) -> Result<(), S::Error> {
                self.0.$method($($name,)* &Lossless(value))
            })+

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

/// The name of a type, a variant or a field, as serde passes it.
type StaticStr = &'static str;

impl<S: Serializer> Serializer for Lossless<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_f32(self, number: f32) -> Result<S::Ok, S::Error> {
        if number.is_finite() {
            self.0.serialize_f32(number)
        } else {
            self.serialize_f64(number.into())
        }
    }

    fn serialize_f64(self, number: f64) -> Result<S::Ok, S::Error> {
        if number.is_finite() {
            self.0.serialize_f64(number)
        } else {
            self.0.serialize_str(name_of(number))
        }
    }

    forward!(plain
        serialize_bool(v: bool), serialize_char(v: char), serialize_str(v: &str),
        serialize_i8(v: i8), serialize_i16(v: i16), serialize_i32(v: i32), serialize_i64(v: i64),
        serialize_u8(v: u8), serialize_u16(v: u16), serialize_u32(v: u32), serialize_u64(v: u64),
        serialize_i128(v: i128), serialize_u128(v: u128), serialize_bytes(v: &[u8]),
        serialize_none(), serialize_unit(), serialize_unit_struct(name: StaticStr),
        serialize_unit_variant(name: StaticStr, index: u32, variant: StaticStr)
    );

    forward!(wrapping
        serialize_some(), serialize_newtype_struct(name: StaticStr),
        serialize_newtype_variant(name: StaticStr, index: u32, variant: StaticStr)
    );

    forward!(compound
        SerializeSeq serialize_seq(len: Option<usize>),
        SerializeMap serialize_map(len: Option<usize>),
        SerializeTuple serialize_tuple(len: usize),
        SerializeStruct serialize_struct(name: StaticStr, len: usize),
        SerializeTupleStruct serialize_tuple_struct(name: StaticStr, len: usize),
        SerializeTupleVariant serialize_tuple_variant(name: StaticStr, index: u32, variant: StaticStr, len: usize),
        SerializeStructVariant serialize_struct_variant(name: StaticStr, index: u32, variant: StaticStr, len: usize)
    );
}

forward!(parts
    SerializeSeq: serialize_element(),
    SerializeMap: serialize_key() serialize_value(),
    SerializeTuple: serialize_element(),
    SerializeStruct: serialize_field(key: StaticStr),
    SerializeTupleStruct: serialize_field(),
    SerializeTupleVariant: serialize_field(),
    SerializeStructVariant: serialize_field(key: StaticStr)
);
