# Makes real.json. In this folder, with the packages below and jsonlite installed:
#   data=$(mktemp -d) && python real_data.py "$data" && Rscript make_real.R "$data"
packages <- c("glmnet", "logistf", "nnet", "numDeriv", "sandwich", "survival")
for (package in packages) suppressMessages(library(package, character.only = TRUE))
options(warn = 2)  # so that nothing unconverged is recorded

folder <- commandArgs(TRUE)[1]
read <- function(name) {
  data <- read.csv(file.path(folder, paste0(name, ".csv")))
  list(
    X = as.matrix(data[setdiff(names(data), c("y", "weights", "offset", "cluster"))]),
    y = data$y,
    w = if (is.null(data$weights)) rep(1, nrow(data)) else data$weights,
    shift = if (is.null(data$offset)) rep(0, nrow(data)) else data$offset,
    cluster = data$cluster,
    total = sum(abs(data))
  )
}
each <- function(names, f) sapply(names, function(name) f(read(name)), simplify = FALSE)
log_likelihood <- function(d, eta) {
  sum(d$w * (d$y * plogis(eta, log.p = TRUE) + (1 - d$y) * plogis(-eta, log.p = TRUE)))
}

# glm's covariance belongs to the iterate before its last, so it is restarted from its answer.
logit <- function(d, Z, shift = d$shift) {
  fit <- function(start) {
    glm(d$y ~ 0 + Z, binomial, weights = d$w, offset = shift, start = start, epsilon = 1e-12)
  }
  fit(coef(fit(NULL)))
}

# Roots of the profile deviance. confint interpolates, and is good to about four digits.
profile_limits <- function(d, Z, fit, j) {
  estimate <- coef(fit)[j]
  se <- sqrt(vcov(fit)[j, j])
  others <- qr.Q(qr(Z[, -j]))
  own <- Z[, j] - others %*% crossprod(others, Z[, j])  # the same model, with a smaller offset
  excess <- function(z) {
    held <- logit(d, others, d$shift + drop(own) * (estimate + z * se))
    deviance(held) - deviance(fit) - qchisq(0.95, 1)
  }
  estimate + se * sapply(c(-1, 1), function(side) uniroot(excess, side * c(1, 3), tol = 1e-11)$root)
}

binary <- function(d) {
  Z <- cbind(1, d$X)
  kept <- !is.na(coef(glm(d$y ~ 0 + Z, binomial, weights = d$w, offset = d$shift)))
  Z <- Z[, kept]
  fit <- logit(d, Z)
  spread <- function(values) replace(rep(NA, length(kept)), kept, values)

  # A sandwich cancels on nearly dependent columns, so it is made on orthonormal ones.
  Q <- qr.Q(qr(Z))
  back <- backsolve(qr.R(qr(Z)), diag(ncol(Z)))
  turned <- logit(d, Q)
  errors <- function(V, map = back) sqrt(diag(map %*% V %*% t(map)))
  se <- sapply(paste0("HC", 0:3), function(type) errors(vcovHC(turned, type)), simplify = FALSE)
  se$model <- sqrt(diag(vcov(fit)))
  if (!is.null(d$cluster)) se$cluster <- errors(vcovCL(turned, d$cluster, type = "HC0"))

  effects <- function(theta) {
    drop(back %*% theta) * weighted.mean(dlogis(drop(Q %*% theta) + d$shift), d$w)
  }
  limits <- sapply(seq_len(ncol(Z)), function(j) profile_limits(d, Z, fit, j))
  list(
    terms = spread(coef(fit)),
    se = lapply(se, spread),
    log_likelihood = log_likelihood(d, predict(fit)),
    deviance = deviance(fit),
    null_deviance = deviance(logit(d, Z[, 1, drop = FALSE])),
    binomial_aic = AIC(fit),
    limits = apply(limits, 1, spread),
    leverage = hatvalues(fit)[1:5],
    cooks_distance = cooks.distance(fit)[1:5],
    effects = spread(effects(coef(turned)))[-1],
    effects_se = spread(errors(vcov(turned), jacobian(effects, coef(turned))))[-1]
  )
}

firth <- function(d) {
  fit <- logistf(
    y ~ ., data.frame(d$X, y = d$y), pl = FALSE,
    control = logistf.control(maxit = 5000, lconv = 1e-12, gconv = 1e-10, xconv = 1e-11)
  )
  Z <- cbind(1, d$X)
  eta <- drop(Z %*% coef(fit))
  # The errors are from the Fisher information. logistf's own add the leverages to the weights.
  se <- sqrt(diag(solve(crossprod(Z * sqrt(dlogis(eta))))))
  list(terms = coef(fit), se = se, log_likelihood = log_likelihood(d, eta))
}

# multinom stops some digits short. The same model as a conditional logit gets Newton's method.
multinomial <- function(d) {
  K <- max(d$y) + 1
  long <- kronecker(diag(K)[, -1], cbind(1, d$X))
  chosen <- rep(0:(K - 1), each = length(d$y)) == d$y
  row <- rep(seq_along(d$y), K)
  fit <- coxph(
    Surv(rep(1, length(row)), chosen) ~ long + strata(row), eps = 1e-13, toler.chol = 1e-14
  )
  by_class <- function(values) matrix(values, K - 1, byrow = TRUE)
  rough <- multinom(d$y ~ d$X, reltol = 1e-14, maxit = 1000, trace = FALSE)
  stopifnot(abs(coef(rough) - by_class(coef(fit))) < 1e-4)
  list(
    terms = by_class(coef(fit)),
    se = by_class(sqrt(diag(vcov(fit)))),
    log_likelihood = fit$loglik[2],
    deviance = deviance(rough),
    null_deviance = -2 * sum(table(d$y) * log(prop.table(table(d$y)))),
    binomial_aic = AIC(rough)
  )
}

# glmnet's loss is a mean, so lambda is (l1 + l2) / sum(w). Several values of l1 make a lasso path.
net <- function(name, l1 = 0, l2 = 0, lower = -Inf, upper = Inf) {
  d <- read(name)
  many <- max(d$y) > 1
  fit <- glmnet(
    d$X, if (many) d$y else cbind(1 - d$y, d$y), if (many) "multinomial" else "binomial",
    weights = d$w, offset = if (any(d$shift != 0)) d$shift,
    alpha = if (l2 == 0) 1 else l1 / (l1 + l2), lambda = (l1 + l2) / sum(d$w),
    lower.limits = lower, upper.limits = upper, standardize = FALSE,
    control = list(thresh = 1e-24, maxit = 1e7, pmin = 1e-15, fdev = 0)
  )
  stopifnot(fit$jerr == 0, length(fit$lambda) == length(l1))
  terms <- t(as.matrix(if (many) do.call(cbind, coef(fit)) else coef(fit)))
  list(data = name, l1 = l1, l2 = l2, lower = lower, upper = upper, terms = drop(terms))
}
penalties <- function(name, strength, ...) {
  list(
    ridge = net(name, l2 = strength, ...),
    lasso = net(name, l1 = strength, ...),
    elastic_net = net(name, l1 = strength / 2, l2 = strength, ...)
  )
}
bounded_vote <- function(...) c(list(none = net("vote", ...)), penalties("vote", 12, ...))
bounded_path <- function(...) net("vote", l1 = c(400, 150, 60, 25, 10, 4, 1), ...)
flat <- function(...) unlist(list(...), recursive = FALSE)

vote_lower <- c(-0.02, -Inf, -0.5, -Inf, -1, 0, -0.3)
vote_upper <- c(0.02, 1.2, Inf, 0, Inf, 0.05, 0.2)
wine_lower <- c(-0.6, -Inf, -0.2, -0.5, 0, -0.7)
wine_upper <- c(0.5, 0.3, Inf, Inf, 0.1, 0.8)

names <- sub(".csv", "", list.files(folder), fixed = TRUE)
result <- list(
  versions = sapply(c("base", packages), function(p) format(packageVersion(p)), simplify = FALSE),
  totals = each(names, function(d) d$total),
  glm = each(
    c("spector", "grouped", "offset", "clustered", "rare", "year_squared", "aliased"), binary
  ),
  firth = each(c("spector", "rare", "separated"), firth),
  multinomial = each("party", multinomial),
  glmnet = flat(
    cancer = penalties("cancer", 3), weak = penalties("cancer", 0.3),
    grouped = penalties("grouped", 5e4), offset = penalties("offset", 100),
    wine = penalties("wine", 4)
  ),
  bounded = flat(
    positive = bounded_vote(lower = 0),
    box = bounded_vote(lower = vote_lower, upper = vote_upper),
    classes_positive = penalties("wine", 2, lower = 0),
    classes_box = penalties("wine", 2, lower = wine_lower, upper = wine_upper)
  ),
  bounded_paths = list(
    positive = bounded_path(lower = 0),
    box = bounded_path(lower = vote_lower, upper = vote_upper)
  )
)

# A line for each case. An aliased term is "NaN", and no bound is "Inf" or "-Inf".
line <- function(x) {
  gsub('"NA"', '"NaN"', jsonlite::toJSON(x, digits = I(13), auto_unbox = TRUE, na = "string"))
}
object <- function(x, write, indent) {
  entries <- paste0(indent, '  "', names(x), '": ', sapply(x, write), collapse = ",\n")
  paste0("{\n", entries, "\n", indent, "}")
}
writeLines(object(result, function(part) object(part, line, "  "), ""), "real.json")
