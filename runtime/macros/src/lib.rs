//! The derives of oomph. Use them through `oomph-runtime`.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Code;
use quote::{ToTokens, format_ident, quote};
use syn::{Data, DeriveInput, ext::IdentExt, parse_macro_input};

/// Implements `Module` for a struct. Its tensors and modules are named after their fields, and
/// fields of any other type are left alone. On a field, `#[module(name = "fc")]` gives another name,
/// and `#[module(skip)]` keeps it out of the parameters and the saved weights.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let Data::Struct(data) = &input.data else {
        let problem = syn::Error::new_spanned(&input.ident, "only a struct can derive `Module`");
        return problem.into_compile_error().into();
    };
    let visits = data.fields.iter().zip(data.fields.members()).map(
        |(field, member)| match name_of(field, &member) {
            Ok(Some(name)) => {
                quote!((&::oomph::nn::derive::Field(&self.#member)).visit_field(#name, visitor);)
            }
            Ok(None) => quote!(),
            Err(problem) => problem.into_compile_error(),
        },
    );
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    let holdings = show_fields(&input);
    quote! {
        impl #generics ::oomph::nn::Module for #name #arguments #bounds {
            #[allow(unused, clippy::needless_borrow)]
            fn visit(&self, visitor: &mut ::oomph::nn::Visitor<'_>) {
                use ::oomph::nn::derive::{ModuleField as _, PlainField as _};
                #(#visits)*
            }

            #[allow(unused, clippy::needless_borrow)]
            fn show_module(&self, _oomph_tracer: &mut ::oomph::Tracer) {
                #holdings
            }
        }
    }
    .into()
}

/// What a field is called among a module's parts, unless it is skipped.
fn name_of(field: &syn::Field, member: &syn::Member) -> syn::Result<Option<String>> {
    let mut name = Some(plain_name(member));
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            name = match option.path.get_ident().map(ToString::to_string).as_deref() {
                Some("skip") => None,
                Some("name") => Some(option.value()?.parse::<syn::LitStr>()?.value()),
                _ => return Err(option.error("expected `skip` or `name = \"…\"`")),
            };
            Ok(())
        })?;
    }
    Ok(name)
}

/// Implements `Holds` for a struct or an enum, field by field. A field of a type that is neither
/// `Holds` nor a module is reported as one that cannot be seen into.
#[proc_macro_derive(Holds)]
pub fn derive_holds(input: TokenStream) -> TokenStream {
    let mut input = parse_macro_input!(input as DeriveInput);
    let clauses = input.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let clauses = Vec::from_iter(clauses.map(|clause| clause.to_token_stream().to_string()));
    for parameter in input.generics.type_params_mut() {
        let own = parameter.to_token_stream().to_string();
        let about_it =
            clauses.iter().filter(|it| it.starts_with(&format!("{} :", parameter.ident)));
        // No closure is `Holds`, and that must not hide the other fields.
        let is_closure = about_it.chain([&own]).any(|bounds| {
            bounds
                .split(|c: char| !c.is_alphanumeric())
                .any(|word| ["Fn", "FnMut", "FnOnce"].contains(&word))
        });
        if !is_closure {
            parameter.bounds.push(syn::parse_quote!(::oomph::Holds));
        }
    }
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    let holdings = show_fields(&input);
    quote! {
        #[automatically_derived]
        impl #generics ::oomph::Holds for #name #arguments #bounds {
            #[allow(unused, deprecated, clippy::needless_borrow)]
            fn show_holdings(&self, _oomph_tracer: &mut ::oomph::Tracer) {
                #holdings
            }
        }
    }
    .into()
}

/// Code that shows each field of `self` to `_oomph_tracer`.
fn show_fields(input: &DeriveInput) -> Code {
    let arm = |path: Code, fields: &syn::Fields| {
        let members = Vec::from_iter(fields.members());
        let values =
            Vec::from_iter((0..members.len()).map(|at| format_ident!("_oomph_field_{at}")));
        let names = members.iter().map(plain_name);
        quote!(#path { #(#members: ref #values,)* } => {
            #(_oomph_tracer.field(#names, #values, ::oomph::__inside!(#values));)*
        })
    };
    let is_packed = input.attrs.iter().any(|attribute| {
        attribute.path().is_ident("repr")
            && attribute.meta.to_token_stream().to_string().contains("packed")
    });
    let arms = match &input.data {
        Data::Struct(data) if !is_packed => vec![arm(quote!(Self), &data.fields)],
        Data::Enum(data) => {
            let variants = data.variants.iter().map(|variant| (&variant.ident, &variant.fields));
            variants.map(|(name, fields)| arm(quote!(Self::#name), fields)).collect()
        }
        // Their fields cannot be borrowed.
        _ => return quote!(_oomph_tracer.opaque::<Self>();),
    };
    quote!(match *self { #(#arms)* })
}

fn plain_name(member: &syn::Member) -> String {
    match member {
        syn::Member::Named(name) => name.unraw().to_string(),
        syn::Member::Unnamed(position) => position.index.to_string(),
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

/// This crate's manifest and source. A crate of macros can export nothing but macros.
#[proc_macro]
#[doc(hidden)]
pub fn sources(_: TokenStream) -> TokenStream {
    let (manifest, source) = (include_str!("../Cargo.toml"), include_str!("lib.rs"));
    quote!((#manifest, #source)).into()
}
