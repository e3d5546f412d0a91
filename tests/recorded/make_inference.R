# Makes inference.json. Run `Rscript make_inference.R` in this folder, with logistf, survey and
# jsonlite installed. The data are simulated, and are stored beside the results.
library(logistf)
library(survey)
set.seed(1)
options(warn = 2)  # so that nothing unconverged is recorded

draw <- function(eta) as.integer(rlogis(length(eta)) < eta)
normal <- function(n) round(rnorm(n), 2)

firth <- function(data) {
  terms <- setdiff(names(data), c("y", "w", "shift"))
  model <- reformulate(terms, "y")
  w <- if (is.null(data$w)) rep(1, nrow(data)) else data$w
  shift <- if (is.null(data$shift)) rep(0, nrow(data)) else data$shift
  fit <- function(alpha) {
    logistf(
      model, data, weights = w, offset = shift, alpha = alpha,
      control = logistf.control(maxit = 5000, lconv = 1e-12, gconv = 1e-9, xconv = 1e-9),
      plcontrol = logistpl.control(maxit = 5000, lconv = 1e-10, xconv = 1e-9)
    )
  }
  usual <- fit(0.05)
  wide <- fit(0.01)
  list(
    data = data,
    limits = unname(confint(usual)),
    limits_99 = unname(confint(wide)),
    p = unname(usual$prob),
    p_of_first_two = unname(logistftest(usual, test = 2:3)$prob)
  )
}

quasi <- data.frame(rare = rep(1:0, c(8, 52)), a = normal(60), b = round(runif(60, 20, 70)))
quasi$y <- pmax(draw(quasi$a - 0.5), quasi$rare)
complete <- data.frame(a = rbinom(30, 1, 0.4), b = rbinom(30, 1, 0.5))
complete$y <- complete$a
weighted <- data.frame(a = normal(40), b = rbinom(40, 1, 0.3), c = normal(40))
weighted <- transform(weighted, w = sample(4, 40, TRUE), shift = normal(40) / 2, y = draw(a - b))

polled <- data.frame(a = normal(80), b = rbinom(80, 1, 0.5), w = round(rlnorm(80, 8), 2))
polled <- transform(polled, y = draw(a - b), site = sample(12, 80, TRUE))
errors <- function(ids) {
  design <- svydesign(ids, weights = ~w, data = polled)
  unname(SE(svyglm(y ~ a + b, design, family = quasibinomial, epsilon = 1e-14)))
}

versions <- sapply(c("base", "logistf", "survey"), function(p) format(packageVersion(p)))
jsonlite::write_json(
  list(
    versions = as.list(versions),
    logistf = lapply(list(quasi = quasi, complete = complete, weighted = weighted), firth),
    svyglm = list(data = polled, se = errors(~1), se_by_site = errors(~site))
  ),
  "inference.json", dataframe = "columns", digits = I(12), auto_unbox = TRUE, pretty = TRUE
)
