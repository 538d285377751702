from sleepjax.compiler.interpreter import Rewriter as Rewriter  # FORWARD
