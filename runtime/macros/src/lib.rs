//! The derives of oomph. Use them through `oomph-runtime`.

use proc_macro::TokenStream;
use quote::quote;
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
    quote! {
        impl #generics ::oomph::nn::Module for #name #arguments #bounds {
            #[allow(unused, clippy::needless_borrow)]
            fn visit(&self, visitor: &mut ::oomph::nn::Visitor<'_>) {
                use ::oomph::nn::derive::{ModuleField as _, PlainField as _};
                #(#visits)*
            }
        }
    }
    .into()
}

/// What a field is called among a module's parts, unless it is skipped.
fn name_of(field: &syn::Field, member: &syn::Member) -> syn::Result<Option<String>> {
    let mut name = Some(match member {
        syn::Member::Named(name) => name.unraw().to_string(),
        syn::Member::Unnamed(position) => position.index.to_string(),
    });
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
