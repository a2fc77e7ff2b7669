//! The type in which a closure is kept.

use std::collections::BTreeSet;

use syn::spanned::Spanned;
use syn::{ReturnType, TypeBareFn};

use crate::codegen::variables::is_nameable;

/// The lifetime that ties a result to the arguments.
const LENT: &str = "'lent";
const STATIC: &str = "'static";

/// What a closure can do, or be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ability {
    /// It captures nothing.
    Pointer,
    Copy,
    Fn,
    FnMut,
    Send,
    Sync,
}

/// The best form that the compiler has not refused yet.
pub struct Form {
    pub abilities: BTreeSet<Ability>,
    /// The readings of the signature that are left, the current one first.
    signatures: Vec<Signature>,
}

#[derive(PartialEq, Eq)]
struct Signature {
    arguments: Vec<String>,
    result: String,
}

impl Form {
    /// Starts from the type of a function pointer, in which the compiler has left out all lifetimes.
    pub fn new(pointer: &str) -> Option<Self> {
        let parsed: TypeBareFn = syn::parse_str(pointer).ok().filter(|_| is_nameable(pointer))?;
        let text_of = |part: &syn::Type| &pointer[part.span().byte_range()];
        let result = match &parsed.output {
            ReturnType::Default => "()",
            ReturnType::Type(_, result) => text_of(result),
        };
        let reading = |of_arguments: &str, of_result: &str| Signature {
            arguments: (parsed.inputs.iter())
                .map(|argument| with_lifetime(text_of(&argument.ty), of_arguments))
                .collect(),
            result: with_lifetime(result, of_result),
        };
        let mut signatures =
            vec![reading("'_", STATIC), reading(LENT, LENT), reading(STATIC, STATIC)];
        signatures.dedup();
        let abilities = [
            Ability::Pointer,
            Ability::Copy,
            Ability::Fn,
            Ability::FnMut,
            Ability::Send,
            Ability::Sync,
        ];
        Some(Self { abilities: abilities.into(), signatures })
    }

    pub fn can(&self, ability: Ability) -> bool {
        self.abilities.contains(&ability)
    }

    /// Goes on to the next reading of the signature. Returns false if there is none.
    pub fn try_next_signature(&mut self) -> bool {
        self.signatures.remove(0);
        !self.signatures.is_empty()
    }

    pub(super) fn arguments(&self) -> &[String] {
        &self.signatures[0].arguments
    }

    pub(super) fn result(&self) -> &str {
        &self.signatures[0].result
    }

    /// Code that compiles only if the closure in a variable has an ability.
    pub fn question(&self, ability: Ability, name: &str) -> String {
        let function = match ability {
            Ability::Pointer => {
                let arguments = vec!["_"; self.arguments().len()].join(", ");
                return format!("let _: fn({arguments}) -> _ = {name};");
            }
            Ability::Copy => "is_copy",
            Ability::Fn => "is_fn",
            Ability::FnMut => "is_fn_mut",
            Ability::Send => "is_send",
            Ability::Sync => "is_sync",
        };
        format!("::oomph::cell::closures::{function}(&{name});")
    }

    /// A closure that is `Copy` has to stay so. It owns no more than its own few bytes.
    fn is_leaked(&self) -> bool {
        self.can(Ability::Copy) && self.can(Ability::Fn)
    }

    /// The type that later cells see.
    pub fn type_name(&self) -> String {
        let arguments = self.arguments().join(", ");
        if self.can(Ability::Pointer) {
            return format!("{}fn({arguments}) -> {}", self.binder(), self.result());
        }
        let object = self.object(&arguments, self.result());
        if self.is_leaked() {
            format!("&'static ({object})")
        } else {
            format!("::std::boxed::Box<{object}>")
        }
    }

    /// The expression that gives a variable that type.
    pub fn conversion(&self, name: &str) -> String {
        let boxed = format!("::std::boxed::Box::new({name})");
        if self.can(Ability::Pointer) {
            name.to_owned()
        } else if self.is_leaked() {
            format!("::std::boxed::Box::leak({boxed})")
        } else {
            boxed
        }
    }

    /// The type as users are told it.
    pub fn description(&self) -> String {
        let arguments = self.arguments().join(", ");
        let call =
            format!("impl {}{}({arguments}) -> {}", self.binder(), self.kind(), self.result());
        call.trim_end_matches(" -> ()").replace("&'_ ", "&")
    }

    /// A trait object with this closure's abilities, which is called in another way.
    pub(super) fn object(&self, arguments: &str, result: &str) -> String {
        let mut bounds = String::new();
        for marker in [Ability::Send, Ability::Sync].into_iter().filter(|it| self.can(*it)) {
            bounds += &format!("::std::marker::{marker:?} + ");
        }
        format!("dyn {bounds}{}", self.call_trait(arguments, result))
    }

    /// The trait through which the closure is called.
    pub(super) fn bound(&self) -> String {
        self.call_trait(&self.arguments().join(", "), self.result())
    }

    fn call_trait(&self, arguments: &str, result: &str) -> String {
        format!("{}::std::ops::{}({arguments}) -> {result}", self.binder(), self.kind())
    }

    fn kind(&self) -> &'static str {
        match (self.can(Ability::Fn), self.can(Ability::FnMut)) {
            (true, _) => "Fn",
            (false, true) => "FnMut",
            (false, false) => "FnOnce",
        }
    }

    fn binder(&self) -> String {
        let is_lent = self.arguments().iter().any(|argument| argument.contains(LENT));
        if is_lent { format!("for<{LENT}> ") } else { String::new() }
    }
}

/// The type with this lifetime wherever it has none.
fn with_lifetime(type_name: &str, lifetime: &str) -> String {
    let type_name = type_name.replace("'_", lifetime);
    let mut parts = type_name.split('&');
    let mut written = parts.next().unwrap_or_default().to_owned();
    for referent in parts {
        written.push('&');
        if !referent.starts_with('\'') {
            written.extend([lifetime, " "]);
        }
        written += referent;
    }
    written
}
