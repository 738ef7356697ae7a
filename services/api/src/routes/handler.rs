//! One type for the handlers of all routes.
//!
//! axum compiles its extractor code and a stack of tower services for each handler type that it is given, which for
//! over a hundred routes is a large part of the build. Boxing compiles the services once, and the extractor code once
//! for each distinct list of arguments.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::handler::Handler;
use axum::response::Response;
use futures_util::future::BoxFuture;

use crate::Api;
use crate::error::Result;

type ResponseFuture = BoxFuture<'static, Response>;

#[derive(Clone)]
pub(super) struct BoxedHandler(Arc<dyn Fn(Request, Arc<Api>) -> ResponseFuture + Send + Sync>);

impl Handler<(), Arc<Api>> for BoxedHandler {
    type Future = ResponseFuture;

    fn call(self, request: Request, api: Arc<Api>) -> Self::Future {
        (self.0)(request, api)
    }
}

/// An async function that takes one to four extractors and returns `Result<Response>`.
///
/// As for axum's `Handler`, `Args` only keeps the implementations apart.
pub(super) trait IntoBoxedHandler<Args> {
    fn into_boxed(self) -> BoxedHandler;
}

/// Implements the trait for one number of arguments. Only the last argument may consume the body.
macro_rules! impl_into_boxed_handler {
    ($($arg:ident: $Arg:ident),*) => {
        impl<F, Fut, $($Arg,)* Last, Via> IntoBoxedHandler<(Via, $($Arg,)* Last)> for F
        where
            F: Fn($($Arg,)* Last) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<Response>> + Send + 'static,
            $($Arg: FromRequestParts<Arc<Api>> + Send + 'static,)*
            Last: FromRequest<Arc<Api>, Via> + Send + 'static,
        {
            fn into_boxed(self) -> BoxedHandler {
                type Function<$($Arg,)* Last> =
                    Arc<dyn Fn($($Arg,)* Last) -> BoxFuture<'static, Result<Response>> + Send + Sync>;

                // This is not generic over `F`, so handlers with the same arguments share it.
                fn with_extractors<$($Arg,)* Last, Via>(function: Function<$($Arg,)* Last>) -> BoxedHandler
                where
                    $($Arg: FromRequestParts<Arc<Api>> + Send + 'static,)*
                    Last: FromRequest<Arc<Api>, Via> + Send + 'static,
                {
                    let handler = move |$($arg: $Arg,)* last: Last| function($($arg,)* last);
                    BoxedHandler(Arc::new(move |request, api| {
                        Handler::<(Via, $($Arg,)* Last), _>::call(handler.clone(), request, api)
                    }))
                }

                with_extractors::<$($Arg,)* Last, Via>(Arc::new(move |$($arg,)* last| Box::pin(self($($arg,)* last))))
            }
        }
    };
}

impl_into_boxed_handler!();
impl_into_boxed_handler!(first: First);
impl_into_boxed_handler!(first: First, second: Second);
impl_into_boxed_handler!(first: First, second: Second, third: Third);
