# Arguments: FILE n d penalties threshold. FILE holds X by column, y and the penalties, as doubles.
# It is overwritten with the seconds taken and then, for each penalty, the intercept and coefficients.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
size <- as.numeric(arguments[2:5])
input <- file(arguments[1], "rb")
X <- matrix(readBin(input, "double", size[1] * size[2]), size[1])
y <- readBin(input, "double", size[1])
lambda <- readBin(input, "double", size[3])
close(input)

path <- function(lambda) {
  glmnet(X, y, family = "binomial", lambda = lambda, standardize = FALSE, thresh = size[4])
}
invisible(path(lambda[1:2]))  # the first call loads code
start <- Sys.time()
fit <- path(lambda)
seconds <- as.numeric(Sys.time() - start, units = "secs")
writeBin(c(seconds, as.vector(as.matrix(coef(fit)))), arguments[1])
