//! The derives of oomph. Use them through `oomph-runtime`.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Code;
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Field, Fields, Member, TypeParam, WhereClause, parse_macro_input};

const CLOSURE_TRAITS: [&str; 3] = ["Fn", "FnMut", "FnOnce"];

/// Implements `Module` for a struct. Its tensors and modules are named after their fields, and
/// fields of any other type are left alone. On a field, `#[module(name = "fc")]` gives another
/// name, and `#[module(skip)]` keeps it out of the parameters and the saved weights. With
/// `#[module(keep_dtype)]`, its tensors keep their types when the module is converted.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let Data::Struct(data) = &input.data else {
        let problem = syn::Error::new_spanned(&input.ident, "only a struct can derive `Module`");
        return problem.into_compile_error().into();
    };
    let name = &input.ident;
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    let visit_fields = visit_fields(&data.fields);
    let show_fields = show_fields(&input);
    quote! {
        impl #generics ::oomph::nn::Convert for #name #arguments #bounds {}

        impl #generics ::oomph::nn::Module for #name #arguments #bounds {
            #[allow(unused, clippy::needless_borrow)]
            fn visit(&self, visitor: &mut ::oomph::nn::Visitor<'_>) {
                use ::oomph::nn::derive::{ModuleField as _, PlainField as _};
                #visit_fields
            }

            #[allow(unused, clippy::needless_borrow)]
            fn show_module(&self, _oomph_tracer: &mut ::oomph::Tracer) {
                #show_fields
            }
        }
    }
    .into()
}

/// Code that hands each field of `self` to `visitor`. A macro cannot see types, so method lookup
/// chooses between `ModuleField` and `PlainField`, which does nothing.
fn visit_fields(fields: &Fields) -> Code {
    let mut code = Code::new();
    for (field, member) in fields.iter().zip(fields.members()) {
        match Part::of(field, &member) {
            Ok(Part { name, is_skipped, keeps_dtype }) => {
                let visit = quote! {
                    (&::oomph::nn::derive::Field(&self.#member)).visit_field(#name, visitor);
                };
                code.extend(if is_skipped || keeps_dtype {
                    quote! {
                        visitor.special_field(#is_skipped, #keeps_dtype, &mut |visitor| { #visit });
                    }
                } else {
                    visit
                });
            }
            Err(problem) => code.extend(problem.into_compile_error()),
        }
    }
    code
}

/// A field as a part of its module.
struct Part {
    name: String,
    is_skipped: bool,
    keeps_dtype: bool,
}

impl Part {
    fn of(field: &Field, member: &Member) -> syn::Result<Self> {
        let mut part = Self { name: plain_name(member), is_skipped: false, keeps_dtype: false };
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module"))
        {
            attribute.parse_nested_meta(|option| {
                if option.path.is_ident("skip") {
                    part.is_skipped = true;
                } else if option.path.is_ident("keep_dtype") {
                    part.keeps_dtype = true;
                } else if option.path.is_ident("name") {
                    part.name = option.value()?.parse::<syn::LitStr>()?.value();
                } else {
                    return Err(option.error("expected `skip`, `keep_dtype` or `name = \"…\"`"));
                }
                Ok(())
            })?;
        }
        Ok(part)
    }
}

/// Implements `Holds` for a struct or an enum, field by field. A field of a type that is neither
/// `Holds` nor a module is reported as one that cannot be seen into.
#[proc_macro_derive(Holds)]
pub fn derive_holds(input: TokenStream) -> TokenStream {
    let mut input = parse_macro_input!(input as DeriveInput);
    let where_clause = input.generics.where_clause.clone();
    for parameter in input.generics.type_params_mut() {
        // No closure is `Holds`, and that must not hide the other fields.
        if !is_closure(parameter, where_clause.as_ref()) {
            parameter.bounds.push(syn::parse_quote!(::oomph::Holds));
        }
    }

    let name = &input.ident;
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    let show_fields = show_fields(&input);
    quote! {
        #[automatically_derived]
        impl #generics ::oomph::Holds for #name #arguments #bounds {
            #[allow(unused, deprecated, clippy::needless_borrow)]
            fn show_holdings(&self, _oomph_tracer: &mut ::oomph::Tracer) {
                #show_fields
            }
        }
    }
    .into()
}

/// Whether a closure's trait is among a parameter's bounds, beside it or in the `where` clause.
fn is_closure(parameter: &TypeParam, where_clause: Option<&WhereClause>) -> bool {
    let names_closure_trait = |bounds: &str| {
        let mut words = bounds.split(|character: char| !character.is_alphanumeric());
        words.any(|word| CLOSURE_TRAITS.contains(&word))
    };
    if names_closure_trait(&parameter.to_token_stream().to_string()) {
        return true;
    }
    let Some(where_clause) = where_clause else { return false };
    let subject = format!("{} :", parameter.ident);
    where_clause.predicates.iter().any(|predicate| {
        let text = predicate.to_token_stream().to_string();
        text.starts_with(&subject) && names_closure_trait(&text)
    })
}

/// Code that shows each field of `self` to `_oomph_tracer`.
fn show_fields(input: &DeriveInput) -> Code {
    let mut arms = Vec::new();
    match &input.data {
        Data::Struct(data) if !is_packed(input) => {
            let arm = show_arm(quote!(Self), &data.fields);
            return quote!(_oomph_tracer.struct_of::<Self>(); match *self { #arm });
        }
        Data::Enum(data) => {
            for variant in &data.variants {
                let name = &variant.ident;
                arms.push(show_arm(quote!(Self::#name), &variant.fields));
            }
        }
        // The fields of a union or a packed struct cannot be borrowed.
        _ => return quote!(_oomph_tracer.opaque::<Self>();),
    }
    quote!(match *self { #(#arms)* })
}

/// The arm of a `match` that shows the fields of the struct or the variant at `path`.
fn show_arm(path: Code, fields: &Fields) -> Code {
    let members: Vec<_> = fields.members().collect();
    let names = members.iter().map(plain_name);
    let values: Vec<_> =
        (0..members.len()).map(|index| format_ident!("_oomph_field_{index}")).collect();
    quote! {
        #path { #(#members: ref #values,)* } => {
            #(_oomph_tracer.field(#names, #values, ::oomph::__inside!(#values));)*
        }
    }
}

fn is_packed(input: &DeriveInput) -> bool {
    input.attrs.iter().any(|attribute| {
        attribute.path().is_ident("repr")
            && attribute.meta.to_token_stream().to_string().contains("packed")
    })
}

/// A field's name without any `r#`, or its number in a tuple.
fn plain_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    }
}

/// Replaces a module with its contents. evcxr keeps a module from cell to cell, but not the call of
/// a macro that makes items.
#[proc_macro_attribute]
#[doc(hidden)]
pub fn splice(_: TokenStream, module: TokenStream) -> TokenStream {
    match module.into_iter().last() {
        Some(proc_macro::TokenTree::Group(contents)) => contents.stream(),
        _ => TokenStream::new(),
    }
}

/// This crate's manifest and its one source file, from which the kernel builds the runtime for
/// cells. A crate of macros can export nothing but macros, so this is no constant.
#[proc_macro]
#[doc(hidden)]
pub fn sources(_: TokenStream) -> TokenStream {
    let manifest = include_str!("../Cargo.toml");
    let source = include_str!("lib.rs");
    quote!((#manifest, #source)).into()
}
