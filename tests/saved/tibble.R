# Writes tibble.rds with base R, in the classes that tibble and haven give.
data <- data.frame(
  id = 1:4,
  y = c(3L, NA, 0L, 5L),
  arm = factor(c("wait", "drug", "drug", NA), c("wait", "drug")),
  seen = as.Date("2020-01-01") + c(0, 7, NA, 21),
  town = c("Malm\u00f6", iconv("Z\u00fcrich", "UTF-8", "latin1"), NA, "Ely")
)
data$sex <- structure(
  c(2, 1, 9, 2), labels = c(woman = 1, man = 2, refused = 9), na_values = 9,
  class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
)
data$z <- scale(1:4, scale = FALSE)
data$visits <- list(1, 1:2, NULL, "a")
class(data) <- c("tbl_df", "tbl", "data.frame")
saveRDS(data, "tibble.rds")
