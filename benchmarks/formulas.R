# Fits each formula in glmmTMB. The arguments are the data's CSV, the jobs' JSON, and the JSON to write.
paths <- commandArgs(trailingOnly = TRUE)
suppressPackageStartupMessages({
  library(glmmTMB)
  library(splines)
})
# Levels sort as on a researcher's computer, whatever this one's locale.
icuSetCollate(locale = "en_US")
data <- read.csv(paths[1], stringsAsFactors = TRUE)

# With every random effect at zero. predict(re.form = NA) would keep those of the zero part.
means_at_zero <- function(model, job) {
  inputs <- model$obj$env$data
  linear <- function(design, part) as.vector(getME(model, design) %*% na.omit(fixef(model)[[part]]))
  mu <- family(model)$linkinv(linear("X", "cond") + inputs$offset)
  zeros <- switch(job$family,
    truncated_poisson = dpois(0, mu),
    truncated_nbinom2 = dnbinom(0, size = sigma(model), mu = mu),
    truncated_nbinom1 = dnbinom(0, size = mu / sigma(model), mu = mu),
    0
  )
  present <- if (job$zero == "~ 0") 1 else plogis(-linear("Xzi", "zi") - inputs$zioffset)
  present * mu / (1 - zeros)
}

answer <- function(job) {
  model <- glmmTMB(as.formula(job$formula), data, get(job$family), ziformula = as.formula(job$zero))
  if (model$fit$convergence != 0) stop("glmmTMB did not converge: ", model$fit$message)
  parts <- c(count = "cond", zero = "zi")
  list(
    loglik = -model$fit$objective,
    n_params = length(model$fit$par),
    rows = as.integer(rownames(model$frame)) - 1,
    means = means_at_zero(model, job),
    designs = lapply(parts, function(part) unname(as.matrix(getME(model, c(cond = "X", zi = "Xzi")[[part]])))),
    coefficients = lapply(parts, function(part) I(unname(fixef(model)[[part]])))
  )
}

answers <- lapply(jsonlite::read_json(paths[2]), function(job) {
  tryCatch(suppressMessages(suppressWarnings(answer(job))), error = function(e) list(error = conditionMessage(e)))
})
jsonlite::write_json(answers, paths[3], auto_unbox = TRUE, digits = NA, na = "null")
