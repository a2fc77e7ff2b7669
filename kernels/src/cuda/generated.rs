//! The CUDA text that is generated from Rust, so that no list is kept by hand in both languages.
//!
//! `generated.cuh` has the constants, the enums and the fields of the shared structs. The kernels
//! of a `.cu` file are declared after its last line.

use super::arguments::{
    BUNDLE_BYTES, Field, ITEMS, SHARED_STRUCTS, SharedStruct, THREADS, WIDE_BYTES,
};
use super::arguments::{
    CHUNK_BYTES, NARROW_HEAD, OWN_ROWS, SUMMARY_BYTES, SUMMARY_LANES, WIDE_HEAD,
};
use super::families::{Declaration, File};
use super::nvrtc::{Program, Source};
use crate::coded::Coded;
use crate::dtype::DType;
use crate::kernel::distribution::{SPLITMIX_FIRST_FACTOR, SPLITMIX_SECOND_FACTOR, SPLITMIX_STEP};
use crate::kernel::function::{
    GELU_CUBIC, GELU_SCALE, LEAST_LOG, LEAST_VARIANCE, MAP_OPERANDS, MAP_TENSORS, SOFTPLUS_LIMIT,
};
use crate::kernel::normalization::{NORM_OPERANDS, NORM_TENSORS};
use crate::kernel::update::{STATE_BLOCK, STATE_LEVELS, UPDATE_GRAD, UPDATE_STATE, UPDATE_TENSORS};
use crate::kernel::{
    Activation, AttentionPass, Distribution, Formula, Function, Loss, Reduction, Sampling,
    UpdateRule,
};
use crate::layout::MAX_RANK;

/// A header in `kernels/`.
macro_rules! written_header {
    ($name:literal) => {
        Source { name: $name.into(), text: include_str!(concat!("kernels/", $name)).into() }
    };
}

/// All the text that a file is compiled from.
pub(super) fn program(file: &File) -> Program {
    let kernels: String = file.kernels.iter().map(kernel).collect();
    Program {
        main: Source { name: format!("{}.cu", file.stem), text: format!("{}{kernels}", file.text) },
        headers: vec![
            written_header!("attend.cuh"),
            written_header!("attend_tiles.cuh"),
            written_header!("bundles.cuh"),
            written_header!("common.cuh"),
            written_header!("rows.cuh"),
            written_header!("tensor_cores.cuh"),
            Source { name: "generated.cuh".into(), text: header() },
        ],
    }
}

/// Declares Rust's constants under the same names.
macro_rules! constants {
    ($type:ident $suffix:literal: $($name:ident),*) => {
        [$(format!("constexpr {} {} = {:?}{};\n", stringify!($type), stringify!($name), $name, $suffix)),*]
            .concat()
    };
}

fn header() -> String {
    let parts = [
        constants!(int "": THREADS, ITEMS, MAX_RANK, MAP_OPERANDS, MAP_TENSORS),
        constants!(int "": NORM_OPERANDS, NORM_TENSORS, UPDATE_TENSORS, UPDATE_GRAD),
        constants!(int "": UPDATE_STATE, STATE_BLOCK, STATE_LEVELS),
        constants!(int "": NARROW_HEAD, WIDE_HEAD, OWN_ROWS, CHUNK_BYTES),
        constants!(int "": SUMMARY_BYTES, SUMMARY_LANES, WIDE_BYTES, BUNDLE_BYTES),
        constants!(u64 "ull": SPLITMIX_STEP, SPLITMIX_FIRST_FACTOR, SPLITMIX_SECOND_FACTOR),
        constants!(f64 "": GELU_SCALE, GELU_CUBIC, SOFTPLUS_LIMIT, LEAST_LOG, LEAST_VARIANCE),
        enumeration::<Activation>(),
        enumeration::<AttentionPass>(),
        enumeration::<Distribution>(),
        enumeration::<DType>(),
        enumeration::<Formula>(),
        enumeration::<Function>(),
        enumeration::<Loss>(),
        enumeration::<Reduction>(),
        enumeration::<Sampling>(),
        enumeration::<UpdateRule>(),
        function_list(),
        SHARED_STRUCTS.iter().map(fields).collect(),
    ];
    parts.concat()
}

fn enumeration<E: Coded>() -> String {
    format!("enum class {} : u64 {{ {} }};\n", E::NAME, E::VARIANTS.join(", "))
}

/// `EACH_FUNCTION(X)`, which applies the macro `X` to each function's name, and `FIRST_CURVE`.
fn function_list() -> String {
    let uses: String = Function::VARIANTS.iter().map(|name| format!(" X({name})")).collect();
    let first_curve = Function::VARIANTS[Function::FIRST_CURVE.code() as usize];
    format!(
        "#define EACH_FUNCTION(X){uses}\nconstexpr Function FIRST_CURVE = Function::{first_curve};\n"
    )
}

/// The macro behind `FIELDS_OF(Name)`. The `.cu` files declare the structs, and can add methods.
fn fields(shared: &SharedStruct) -> String {
    let declarations: Vec<_> = shared.fields.iter().map(field).collect();
    format!("#define FIELDS_OF_{} {}\n", shared.name, declarations.join(" "))
}

/// Only arrays are spelled differently: `name: [[T; 2]; 3]` becomes `T name[3][2];`.
fn field(field: &Field) -> String {
    let mut element = field.rust_type;
    let mut lengths = String::new();
    while let Some(array) = element.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let (inner, length) = array.rsplit_once(';').expect("an array has a length");
        lengths += &format!("[{}]", length.trim());
        element = inner.trim();
    }
    format!("{element} {}{lengths};", field.name)
}

/// A kernel that calls its family's template,
/// and a check that both languages agree on its argument.
fn kernel(declaration: &Declaration) -> String {
    let Declaration { id, argument_type, argument_bytes } = declaration;
    let symbol = id.symbol();
    let call = format!("{}<{}>(arguments)", id.function, id.type_name());
    format!(
        "KERNEL {symbol}({argument_type} arguments) {{ {call}; }}\n\
         static_assert(sizeof({argument_type}) == {argument_bytes}, \"Rust has another size\");\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_the_position_of_its_name() {
        let adam = UpdateRule::Adam { betas: [0.9, 0.99], eps: 1e-8, correction: 1.0 };
        assert_eq!(UpdateRule::VARIANTS[adam.code() as usize], "Adam");
        assert_eq!(Function::VARIANTS[Function::AddCDiv(2.0).code() as usize], "AddCDiv");
        assert_eq!(
            enumeration::<Reduction>(),
            "enum class Reduction : u64 { Sum, Mean, Max, Min };\n"
        );
    }

    #[test]
    fn a_nested_array_keeps_its_order_in_memory() {
        let strides = Field { name: "strides", rust_type: "[[u64; N]; MAX_RANK]" };
        assert_eq!(field(&strides), "u64 strides[MAX_RANK][N];");
    }

    /// NVRTC says the same, but only where there is a GPU or in the longer tests.
    #[test]
    fn every_function_has_a_formula_for_cuda() {
        let text = include_str!("kernels/map.cu");
        for name in Function::VARIANTS {
            assert!(
                text.contains(&format!("FORMULA({name}, ")),
                "map.cu has no formula for {name}"
            );
        }
    }
}
