//! Shared lists that nest to any depth.

use std::ops::Deref;
use std::sync::Arc;

/// A tree node that can give up its children.
pub trait Nested: Sized + 'static {
    /// Leaves the node childless.
    fn take_children(&mut self) -> Option<Children<Self>>;
}

/// The immutable children of a tree node. Dropping a tree takes constant stack, however deep.
#[derive(Clone)]
pub enum Children<T: Nested> {
    Static(&'static [T]),
    Shared(Arc<[T]>),
}

impl<T: Nested> Children<T> {
    fn disown_into(&mut self, orphans: &mut Vec<Self>) {
        if let Self::Shared(nodes) = self {
            orphans.extend(Arc::get_mut(nodes).into_iter().flatten().filter_map(T::take_children));
        }
    }
}

impl<T: Nested> Deref for Children<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Static(nodes) => nodes,
            Self::Shared(nodes) => nodes,
        }
    }
}

impl<T: Nested> Drop for Children<T> {
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.disown_into(&mut orphans);
        while let Some(mut children) = orphans.pop() {
            children.disown_into(&mut orphans);
        }
    }
}
