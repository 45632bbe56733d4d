//! `#[derive(farside::Pod)]`.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Data, DeriveInput, Error, Meta, Result, Token, parse_macro_input, parse_quote};

/// Implements `Pod`, and the `Zeroable` that it needs, for a struct.
#[proc_macro_derive(Pod)]
pub fn derive_pod(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let refuse = |why| Err(Error::new_spanned(name, why));
    let Data::Struct(data) = &input.data else {
        return refuse("only a struct can be Pod, since any bytes must make a value");
    };
    let mut reprs = Vec::new();
    for attribute in input.attrs.iter().filter(|it| it.path().is_ident("repr")) {
        reprs.extend(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    let has = |word| reprs.iter().any(|repr| repr.path().is_ident(word));
    if !has("C") && !has("transparent") {
        return refuse(
            "a Pod needs #[repr(C)] or #[repr(transparent)], so that ranks lay it out alike",
        );
    }

    let fields = Vec::from_iter(data.fields.iter().map(|field| &field.ty));
    let padding_check = if input.generics.params.is_empty() {
        let message = format!("`{name}` has padding, so it cannot be Pod: add fields to fill it");
        quote! {
            const _: () = ::core::assert!(
                ::core::mem::size_of::<#name>() == 0 #(+ ::core::mem::size_of::<#fields>())*,
                #message
            );
        }
    } else {
        // The sizes are unknown here, so only a layout that never has padding will do.
        let types = Vec::from_iter(fields.iter().map(|it| it.to_token_stream().to_string()));
        let is_uniform =
            types.iter().all(|it| *it == types[0] && !it.contains('!')) && !has("align");
        let is_packed =
            reprs.iter().any(|it| matches!(it, Meta::Path(it) if it.is_ident("packed")));
        if !(is_uniform || is_packed || has("transparent")) {
            return refuse(
                "a generic Pod must be transparent or packed, or have fields of one type",
            );
        }
        TokenStream::new()
    };

    let bounds = &mut input.generics.make_where_clause().predicates;
    bounds.extend(
        fields.iter().map(|it| -> syn::WherePredicate { parse_quote!(#it: ::farside::Pod) }),
    );
    bounds.push(parse_quote!(Self: ::core::marker::Copy + 'static));
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    // The layout is fixed and has no padding, and any bytes make each field.
    Ok(quote! {
        #padding_check
        unsafe impl #parameters ::farside::Zeroable for #name #arguments #bounds {}
        unsafe impl #parameters ::farside::Pod for #name #arguments #bounds {}
    })
}
